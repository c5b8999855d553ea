//! `headroom check`: errors and warnings in settings, quotas and profiles, by the rules that the operator applies.

mod diagnostic;
mod manifest;
mod overlay;
mod profiles;
mod quotas;
mod settings;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use headroom_input::LastApplied;
use headroom_model::settings::Code;
use serde::Serialize;

pub use self::{
    diagnostic::Diagnostic,
    overlay::{Applied, Base, KEPT_WHOLE, watches},
};
use super::{
    Output,
    manifests::{CHECKED, Manifests, Namespace},
    snapshot::{Needs, Snapshot, Source},
    words::count,
};
use crate::flags::Flags;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 0 if there is no error, 1 if there is one, and 2 if it could not check. \
                        With --kubeconfig, --context or --from, it checks against that cluster's objects.")]
pub struct Args {
    /// YAML or JSON files, directories, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    policy: Policy,
    /// How to print the errors and warnings
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// Which faults are shown, and which make the command fail.
#[derive(Debug, clap::Args)]
pub struct Policy {
    /// Exit with 1 for warnings too
    #[arg(long)]
    strict: bool,
    /// Leave out errors and warnings with these codes
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code(), hide_possible_values = true)]
    ignore: Vec<Code>,
}

fn code() -> impl TypedValueParser<Value = Code> {
    let names = PossibleValuesParser::new(Code::ALL.iter().map(|code| code.name()));
    names.try_map(|name| Code::ALL.iter().copied().find(|code| code.name() == name).ok_or("no such code"))
}

impl Policy {
    /// Those that are not ignored, by file and then by line.
    pub fn shown(&self, mut faults: Vec<Diagnostic>) -> Vec<Diagnostic> {
        faults.retain(|fault| !self.ignore.contains(&fault.code));
        faults.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        faults
    }

    pub fn passes(&self, faults: &[Diagnostic]) -> bool {
        !faults.iter().any(|fault| self.strict || fault.is_error())
    }
}

#[derive(Serialize)]
struct Report {
    faults: Vec<Diagnostic>,
    /// How many objects of each kind.
    checked: BTreeMap<&'static str, u64>,
    skipped: u64,
}

pub fn run(args: &Args, flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    // $KUBECONFIG alone does not count, so that a check in CI never depends on a cluster by accident.
    let is_live = args.source.is_live() && (flags.cluster.kubeconfig.is_some() || flags.cluster.context.is_some());
    let (options, has_cluster) = (flags.options(), is_live || !args.source.is_live());
    let manifests = Manifests::read(&args.paths, &[], &args.namespace.resolve(is_live, flags)?, &options)?;
    let mut report = Report { faults: Vec::new(), checked: BTreeMap::new(), skipped: manifests.skipped as u64 };
    for entry in &manifests.entries {
        *(if CHECKED.contains(&entry.kind) {
            report.checked.entry(entry.kind.name).or_default()
        } else {
            &mut report.skipped
        }) += 1;
    }
    // An empty file, or the wrong one, must not pass for a good one.
    let is_empty = report.checked.is_empty() && manifests.faults.is_empty();
    ensure!(!is_empty, "nothing to check: the input has no SLO ConfigMap, quota, profile or node");

    let faults = if has_cluster {
        let needs = Needs { whole: &KEPT_WHOLE, ..Needs::default() };
        let mut snapshot = Snapshot::of(&args.source, flags, watches(&options), needs)?;
        Base::of(&snapshot, &options, true).apply(&manifests, &[], &mut snapshot, LastApplied::Annotated)?.faults
    } else {
        let mut snapshot = headroom_replay::Snapshot::new(watches(&options), &KEPT_WHOLE);
        Base::of(&snapshot, &options, false).apply(&manifests, &[], &mut snapshot, LastApplied::Annotated)?.faults
    };
    report.faults = args.policy.shown(faults);
    args.output.show(&report, out)?;
    Ok(if args.policy.passes(&report.faults) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl super::Report for Report {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        self.faults.iter().try_for_each(|fault| writeln!(out, "{fault}"))?;
        let errors = self.faults.iter().filter(|fault| fault.is_error()).count() as u64;
        let mut line = match self.faults.len() as u64 {
            0 => "No errors or warnings".into(),
            all => format!("{} and {}", count(errors, "error"), count(all - errors, "warning")),
        };
        let checked: Vec<_> = self.checked.iter().map(|(kind, number)| count(*number, kind)).collect();
        line.extend((!checked.is_empty()).then(|| format!(" in {}", checked.join(", "))));
        line.extend((self.skipped > 0).then(|| format!("; skipped {}", count(self.skipped, "other object"))));
        writeln!(out, "{line}.")
    }
}
