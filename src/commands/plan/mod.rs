//! `headroom plan`.

use std::{io::Write, process::ExitCode};

use anyhow::{Result, bail};

use crate::flags::Cli;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: &Args, _cli: &Cli, _out: &mut dyn Write) -> Result<ExitCode> {
    bail!("plan is not built yet")
}
