//! `headroom completions SHELL`.

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use crate::flags::Cli;

#[derive(Debug, clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<ExitCode> {
    let mut command = Cli::command().bin_name("headroom");
    command.build();
    args.shell.try_generate(&command, out)?;
    Ok(ExitCode::SUCCESS)
}
