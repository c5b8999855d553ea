//! `headroom record`: writes a recording of a live cluster, or of its history in Prometheus.

mod file;
mod folder;
mod live;
mod prometheus;
mod writer;

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use humantime::parse_duration;
use indicatif::ProgressBar;

use self::{folder::Folder, writer::Writer};
use crate::flags::Flags;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to record; gzipped if it ends in .gz, standard output if it is -, and a folder with --rotate
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How long to record, such as 10m or 24h; 0s takes a snapshot [default: until Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, conflicts_with = "prometheus")]
    duration: Option<Duration>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Start a new file in the folder this often, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["prometheus", "force"])]
    rotate: Option<Duration>,
    /// Keep this many periods of --rotate before the current file, and delete older files [default: keep all]
    #[arg(long, value_name = "COUNT", requires = "rotate", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    #[command(flatten)]
    history: prometheus::HistoryArgs,
}

pub fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    let is_format = ["json", "text", "yaml"].iter().any(|format| args.output.as_os_str() == *format);
    ensure!(!is_format, "here -o takes a file, such as day.jsonl.gz, or - for standard output");
    let (path, is_stdout) = (args.output.display(), args.output.as_os_str() == "-");
    match args.rotate {
        Some(period) => {
            ensure!(period >= Duration::from_secs(1), "--rotate must be at least 1s");
            ensure!(!is_stdout && !args.output.is_file(), "with --rotate, -o takes a folder, and {path} is not one");
        }
        None if is_stdout => {}
        None => {
            ensure!(!args.output.is_dir(), "{path} is a folder; name a file, or pass --rotate");
            ensure!(args.force || !args.output.is_file(), "{path} exists; name another file, or pass --force");
        }
    }
    let folder = args.rotate.map(|period| Folder::open(&args.output, period, args.keep)).transpose()?;
    let (writer, progress) = (Writer::new(args.output.clone(), args.force, folder), ProgressBar::new_spinner());
    let recorded = actix::System::new().block_on(async {
        match &args.history.prometheus {
            Some(url) => prometheus::record(url, &args.history, &flags.options(), writer, &progress).await,
            None => live::record(args, flags, writer, &progress).await,
        }
    });
    progress.finish_and_clear();
    writeln!(std::io::stderr(), "Recorded {}.", recorded?).ok();
    Ok(ExitCode::SUCCESS)
}
