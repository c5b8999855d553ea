//! `headroom completions SHELL`.

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap_complete::{Generator, Shell};

#[derive(Debug, clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args, parser: clap::Command, out: &mut dyn Write) -> Result<ExitCode> {
    let mut command = parser.bin_name("headroom");
    command.build();
    args.shell.try_generate(&command, out)?;
    Ok(ExitCode::SUCCESS)
}
