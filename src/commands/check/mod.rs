//! `headroom check`: every fault in settings, quotas and profiles, by the rules that the operator itself applies.

mod diagnostic;
mod manifest;
mod objects;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, ensure};

use self::objects::Report;
use super::{Output, words::count};
use crate::flags::Flags;
use headroom_input::Input;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 0 if all is well, 1 if there are faults, and 2 if it could not check.")]
pub struct Args {
    /// YAML or JSON, or - for standard input. Give a quota tree whole; any nodes are checked against the rules
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to print the faults
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

pub fn run(args: &Args, flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    let inputs = args.files.iter().map(|path| Ok((path.display().to_string(), Input::open(path, &objects::KINDS)?)));
    let report = objects::check(inputs, &flags.options())?;
    // An empty file, or the wrong one, must not pass for a good one.
    ensure!(
        !report.checked.is_empty() || !report.faults.is_empty(),
        "nothing to check: the input has no SLO ConfigMap, quota, profile or node"
    );
    args.output.show(&report, out)?;
    Ok(if report.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl super::Report for Report {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        self.faults.iter().try_for_each(|fault| writeln!(out, "{fault}"))?;
        let checked: Vec<_> = self.checked.iter().map(|(kind, number)| count(*number as u64, kind)).collect();
        let mut line =
            if self.faults.is_empty() { "No faults".into() } else { count(self.faults.len() as u64, "fault") };
        line.extend((!checked.is_empty()).then(|| format!(" in {}", checked.join(", "))));
        line.extend((self.skipped > 0).then(|| format!("; skipped {}", count(self.skipped as u64, "other object"))));
        writeln!(out, "{line}.")
    }
}
