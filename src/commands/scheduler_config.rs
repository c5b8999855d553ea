//! `headroom scheduler-config`.

use std::{io::Write, net::SocketAddr, process::ExitCode};

use anyhow::Result;

use super::Output;
use crate::flags::{NAMESPACE, loopback};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The operator's --extender-addr
    #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
    extender_addr: SocketAddr,
    /// The namespace of the scheduler's Lease
    #[arg(long, default_value = NAMESPACE, value_name = "NAMESPACE")]
    leader_election_namespace: String,
    /// YAML as text, or JSON
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<ExitCode> {
    let config = headroom_extender::scheduler_config(args.extender_addr, &args.leader_election_namespace);
    match args.output {
        Output::Text => write!(out, "{}", serde_saphyr::to_string(&config)?)?,
        Output::Json => writeln!(out, "{config:#}")?,
    }
    Ok(ExitCode::SUCCESS)
}
