//! Records a live cluster, with the operator's own watchers.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, channel::mpsc::unbounded};
use headroom_model::kind;
use headroom_runtime::{Clock, Handle, Leadership, Stage, State, Supervisor};
use indicatif::ProgressBar;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, interval, sleep_until},
};

use super::{Args, writer::Writer};
use crate::{connect, flags::Flags, registry};

/// How often the file is flushed, and so the most that a killed recorder loses.
const TICK: Duration = Duration::from_millis(500);

/// Returns a summary of what was recorded.
pub async fn record(args: &Args, flags: &Flags, mut writer: Writer, progress: &ProgressBar) -> Result<String> {
    progress.set_message("listing the cluster");
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stopped = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let handle = Handle::new(Arc::new(connect::for_command(flags).await?), Clock::default(), Leadership::standing_by());
    let (sender, mut batches) = unbounded();
    let recorder = headroom_replay::recorder(&registry::controllers(&flags.options()), args.rotate, sender);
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
    let deadline = args.duration.and_then(|duration| Instant::now().checked_add(duration));
    writer.add(&opening)?;
    drop(opening);
    loop {
        tokio::select! {
            Some(batch) = batches.next() => writer.add(&batch)?,
            () = stopped() => break,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break,
            ended = supervisor.ended() => ended?,
            _ = ticks.tick() => {
                writer.flush()?;
                progress.set_message(format!("recorded {}; Ctrl-C stops", writer.summary(handle.clock.now())));
            }
        }
    }
    while let Ok(batch) = batches.try_recv() {
        writer.add(&batch)?;
    }
    writer.finish(handle.clock.now())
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
