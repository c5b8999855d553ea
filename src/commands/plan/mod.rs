//! `headroom plan`: decides the whole cluster twice, before and after the new manifests, and compares.

mod compare;
mod manifests;
mod text;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use headroom_input::LastApplied;
use headroom_model::views::Node;

use self::{
    compare::{Outcome, Plan},
    manifests::Manifests,
};
use super::{
    Output,
    snapshot::{LENDING, Needs, QUOTA, Snapshot, Source},
};
use crate::flags::Flags;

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
pub fn run(args: &Args, flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    let manifests = Manifests::read(&args.files, &flags.options())?;
    let needs = Needs { controllers: &[LENDING, QUOTA], node: None, whole: &manifests::KINDS };
    let mut snapshot = Snapshot::take(&args.source, flags, needs)?;
    ensure!(snapshot.handle.store::<Node>().count() > 0, "there are no nodes to plan for");
    let before = Outcome::new(&snapshot);
    let (stored, quotas) = (snapshot.whole.clone(), snapshot.handle.store().all().into_iter().collect());
    let mut plan_with = |if_unknown| {
        let messages = manifests.apply(&mut snapshot, &stored, &quotas, if_unknown)?;
        anyhow::Ok(Plan::new(&before, &Outcome::new(&snapshot), messages))
    };
    let mut plan = plan_with(LastApplied::Everything)?;
    // Where the source cannot tell whether a field would be dropped or kept, the worse outcome is shown.
    if plan.messages.is_uncertain && plan.passes() {
        plan = Some(plan_with(LastApplied::Annotated)?).filter(|kept| !kept.passes()).unwrap_or(plan);
    }
    args.output.show(&plan, out)?;
    Ok(if plan.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
