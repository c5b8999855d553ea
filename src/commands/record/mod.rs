//! `headroom record`: watches a live cluster as the operator does, and writes the events to a file.

mod file;

use std::{io::Write, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, channel::mpsc::unbounded};
use headroom_model::kind;
use headroom_runtime::{Clock, Handle, Leadership, Stage, State, Supervisor};
use indicatif::ProgressBar;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, interval, sleep_until},
};

use self::file::RecordingFile;
use crate::{connect, flags::Flags, registry};

/// How often the file is flushed, and so the most that a killed recorder loses.
const TICK: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to record; gzipped if it ends in .gz, and standard output if it is -
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How long to record, such as 10m or 24h; 0s takes a snapshot [default: until Ctrl-C]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<humantime::Duration>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    let is_format = ["json", "text", "yaml"].iter().any(|format| args.output.as_os_str() == *format);
    ensure!(!is_format, "here -o takes a file, such as day.jsonl.gz, or - for standard output");
    let is_taken = args.output.is_file() && args.output.as_os_str() != "-";
    ensure!(args.force || !is_taken, "{} exists; name another file, or pass --force", args.output.display());
    let progress = ProgressBar::new_spinner().with_message("listing the cluster");
    let recorded = actix::System::new().block_on(record(args, flags, out, &progress));
    progress.finish_and_clear();
    writeln!(std::io::stderr(), "Recorded {}.", recorded?).ok();
    Ok(ExitCode::SUCCESS)
}

/// Rebatches a summary of what was recorded.
async fn record(args: &Args, flags: &Flags, out: &mut dyn Write, progress: &ProgressBar) -> Result<String> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stopped = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let handle = Handle::new(Arc::new(connect::for_command(flags).await?), Clock::default(), Leadership::standing_by());
    let (sender, mut batches) = unbounded();
    let recorder = headroom_replay::recorder(&registry::controllers(&flags.options()), sender);
    let supervisor = Supervisor::start(&handle, vec![recorder], None, None)?;
    let mut ticks = interval(TICK);

    let opening = loop {
        tokio::select! {
            Some(opening) = batches.next() => break opening,
            () = stopped() => bail!("stopped before the cluster was listed; nothing was recorded"),
            _ = ticks.tick() => require_lists(&supervisor).await?,
        }
        progress.tick();
    };
    require_lists(&supervisor).await?;
    let deadline = args.duration.and_then(|duration| Instant::now().checked_add(duration.into()));
    let cannot_write = || format!("cannot write {}", args.output.display());
    let mut file = RecordingFile::create(&args.output, args.force, out, &opening).with_context(cannot_write)?;
    loop {
        tokio::select! {
            Some(batch) = batches.next() => file.add(&batch).with_context(cannot_write)?,
            () = stopped() => break,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break,
            ended = supervisor.ended() => ended?,
            _ = ticks.tick() => {
                file.flush().with_context(cannot_write)?;
                progress.set_message(format!("recorded {}; Ctrl-C stops", file.summary(handle.clock.now())));
            }
        }
    }
    while let Ok(batch) = batches.try_recv() {
        file.add(&batch).with_context(cannot_write)?;
    }
    file.finish(handle.clock.now()).with_context(cannot_write)
}

/// Fails if a kind cannot be listed, since the recording would replay to wrong numbers. A CRD that is not installed has
/// no objects to miss, and koord-scheduler's Lease only decides who writes ElasticQuota status.
async fn require_lists(supervisor: &Supervisor) -> Result<()> {
    let actors = supervisor.tree().await?.actors;
    let mut needed =
        actors.iter().filter(|actor| actor.stage == Stage::Watchers && !actor.name.ends_with(kind::LEASE.plural));
    match needed.find(|watcher| matches!(watcher.state, State::Waiting | State::Forbidden)) {
        Some(watcher) => bail!("{}", watcher.reason.as_deref().unwrap_or(&watcher.name)),
        None => Ok(()),
    }
}
