//! `headroom plan`: decides the whole cluster twice, before and after the new manifests, and compares.

mod compare;
mod manifests;
mod text;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use headroom_model::views::Node;

use self::{
    compare::{Plan, Side},
    manifests::Manifests,
};
use super::{
    Output,
    snapshot::{FOR_LENDING, FOR_QUOTA, Needs, Snapshot, Source},
};
use crate::flags::Cli;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The new SLO ConfigMap, new or changed quotas, or both; may be repeated, and - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    source: Source,
    /// In json, amounts are integer millicores and bytes, and every node is listed
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
}

/// Exits with 1 if the manifests have a fault, or running pods would no longer fit.
pub fn run(args: &Args, cli: &Cli, out: &mut dyn Write) -> Result<ExitCode> {
    let manifests = Manifests::read(&args.files, &cli.options())?;
    let mut snapshot =
        Snapshot::take(&args.source, cli, Needs { kinds: &[FOR_LENDING, FOR_QUOTA].concat(), node: None })?;
    ensure!(snapshot.handle.store::<Node>().count() > 0, "there are no nodes to plan for");
    let before = Side::new(&snapshot);
    let remarks = manifests.apply(&mut snapshot)?;
    let plan = Plan::new(&before, &Side::new(&snapshot), remarks);
    args.output.show(&plan, out)?;
    Ok(if plan.remarks.faults.is_empty() && plan.overfull.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
