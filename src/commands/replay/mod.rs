//! `headroom replay`.

mod backtest;
mod chart;
mod page;
mod summary;
mod timeline;
mod writes;

use std::{
    fs,
    io::Write,
    mem::ManuallyDrop,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use headroom_model::Options;

use self::{backtest::Backtest, summary::Summary, writes::WritePrinter};
use super::{Output, snapshot::warn_without_settings};
use crate::{flags::Flags, registry};
use headroom_input::Input;
use headroom_replay::Outcome;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A recording, watch events, or kubectl's JSON or YAML; - is standard input
    file: PathBuf,
    /// Backtest: replay a second time with the SLO ConfigMap in this file, and compare
    #[arg(long, value_name = "NEW_CONFIG")]
    with: Option<PathBuf>,
    /// Plot what is lent over time, in one self-contained page
    #[arg(long, value_name = "REPORT")]
    html: Option<PathBuf>,
    /// With json, print every write, or a backtest's figures
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
}

/// Exits with 1 if some object had to be left out.
pub fn run(args: &Args, flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    let options = flags.options();
    let outcome = if args.with.is_some() || args.html.is_some() {
        backtest(args, &options, out)?
    } else {
        replay(args, &options, out)?
    };
    // Exiting frees a large cluster faster than dropping each object does.
    let outcome = ManuallyDrop::new(outcome);
    Ok(if outcome.undecodable == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn replay(args: &Args, options: &Options, out: &mut dyn Write) -> Result<Outcome> {
    let mut input = open(&args.file, options)?;
    let mut writes = WritePrinter::new((args.output == Output::Json).then_some(&mut *out));
    let outcome = registry::replay(options).play(&mut input, &mut writes)?;
    check_input(&input, &outcome, options)?;
    let summary = Summary::new(&outcome, options, writes.finish()?, input.notes());
    match args.output {
        Output::Text => summary.print(out)?,
        Output::Json => {
            write!(out, "\"summary\":")?;
            serde_json::to_writer(&mut *out, &summary)?;
            writeln!(out, "}}")?;
        }
    }
    Ok(outcome)
}

fn backtest(args: &Args, options: &Options, out: &mut dyn Write) -> Result<Outcome> {
    let standard_input = Path::new("-");
    let both = args.file == standard_input && args.with.as_deref() == Some(standard_input);
    ensure!(!both, "standard input can be the recording or the new config, but not both");
    let page = args.html.as_ref().and_then(|path| path.canonicalize().ok());
    let mut inputs = [&args.file].into_iter().chain(&args.with).filter_map(|path| path.canonicalize().ok());
    ensure!(inputs.all(|input| Some(input) != page), "--html names an input, which the report would overwrite");
    let candidate = args.with.as_deref().map(|path| backtest::candidate(path, options)).transpose()?;
    let mut input = open(&args.file, options)?;
    let (backtest, outcome) = Backtest::run(&mut input, candidate, options)?;
    check_input(&input, &outcome, options)?;
    if let Some(path) = &args.html {
        let mut html = String::new();
        page::write(&mut html, &backtest, &args.file, args.with.as_deref(), input.notes())?;
        fs::write(path, html).with_context(|| format!("cannot write {}", path.display()))?;
    }
    args.output.show(&backtest, out).map(|()| outcome)
}

fn open(path: &Path, options: &Options) -> Result<Input> {
    Ok(Input::open(path, &headroom_replay::kinds(&registry::controllers(options)))?)
}

/// Fails on an input with no objects, and warns of one that is cut off or has no SLO ConfigMap.
fn check_input(input: &Input, outcome: &Outcome, options: &Options) -> Result<()> {
    input.check_complete().map(|()| warn_without_settings(&outcome.handle, options))
}
