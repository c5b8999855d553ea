//! `headroom check`: every fault in settings, quotas and profiles, by the rules that the operator itself applies.

mod diagnostic;
mod manifest;
mod objects;
#[cfg(test)]
mod tests;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};

use self::objects::Report;
use super::Output;
use crate::flags::Flags;
use headroom_input::Input;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 0 if all is well, 1 if there are faults, and 2 if it could not check.")]
pub struct Args {
    /// YAML or JSON, or - for standard input. Give a quota tree whole; any nodes are held against the rules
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
    match args.output {
        Output::Text => print(&report, out)?,
        Output::Json => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
    }
    Ok(if report.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(report: &Report, out: &mut dyn Write) -> Result<()> {
    for fault in &report.faults {
        writeln!(out, "{fault}")?;
    }
    let count = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let checked: Vec<_> = report.checked.iter().map(|(kind, number)| count(*number, kind)).collect();
    let faults = if report.faults.is_empty() { "No faults".into() } else { count(report.faults.len(), "fault") };
    let within = if checked.is_empty() { String::new() } else { format!(" in {}", checked.join(", ")) };
    let skipped = if report.skipped == 0 {
        String::new()
    } else {
        format!("; skipped {}", count(report.skipped, "other object"))
    };
    Ok(writeln!(out, "{faults}{within}{skipped}.")?)
}
