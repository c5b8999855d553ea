//! `headroom scheduler-check`: what a cluster would lose by replacing koord-scheduler with the extender.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use headroom_model::{
    DecodeError, Key, Kind, View, kind,
    views::{Node, Pod, placement::Unsupported, pod::Phase},
    wire::Named,
};
use headroom_runtime::Watch;
use serde::Serialize;

use super::{
    Output, Report,
    snapshot::{Needs, Snapshot, Source},
    words::{count, table},
};
use crate::flags::Flags;

const MAX_NAMES: usize = 3;
/// With one of these labels, koord-scheduler allocates NUMA zones or cores to pods that do not ask for them.
const NODE_POLICIES: [(&str, &str); 2] = [
    ("node.koordinator.sh/numa-topology-policy", "node NUMA policy"),
    ("node.koordinator.sh/cpu-bind-policy", "node CPU bind policy"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// In json, every object is listed
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
}

/// That a Reservation exists.
#[derive(Debug, PartialEq)]
struct Reservation;

impl View for Reservation {
    const KIND: &'static Kind = kind::RESERVATION;
    type Wire = Named;

    fn project(_: &Key, _: Named) -> Result<Self, DecodeError> {
        Ok(Self)
    }
}

#[derive(Serialize)]
struct Findings {
    pods: usize,
    nodes: usize,
    unsupported: Vec<Use>,
}

#[derive(Serialize)]
struct Use {
    feature: &'static str,
    kind: &'static str,
    objects: Vec<Key>,
}

/// Exits with 1 if the cluster uses anything that only koord-scheduler gives.
pub fn run(args: &Args, flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    let watches = vec![Watch::all::<Node>(), Watch::all::<Pod>(), Watch::all::<Reservation>()];
    let handle = Snapshot::of(&args.source, flags, watches, Needs::default())?.handle.clone();
    let (mut pods, nodes) = (handle.store::<Pod>().all(), handle.store::<Node>().all());
    pods.retain(|(_, pod)| pod.placement.names_koord_scheduler && pod.phase != Phase::Finished);

    let mut uses: BTreeMap<_, Vec<Key>> = BTreeMap::new();
    let mut add = |kind: &Kind, feature, key: &Key| uses.entry((feature, kind.name)).or_default().push(key.clone());
    for (key, need) in pods.iter().filter_map(|(key, pod)| Some((key, pod.placement.unsupported?))) {
        let feature = match need {
            Unsupported::ExclusiveCpus => "exclusive CPUs",
            Unsupported::NumaPolicy => "pod NUMA policy",
            Unsupported::Devices => "device allocation",
            Unsupported::Reservation => "Reservations",
        };
        add(kind::POD, feature, key);
    }
    for (label, feature) in NODE_POLICIES {
        let labelled = nodes.iter().filter(|(_, node)| !matches!(node.labels.get(label), None | Some("" | "None")));
        labelled.for_each(|(key, _)| add(kind::NODE, feature, key));
    }
    handle.store::<Reservation>().all().iter().for_each(|(key, _)| add(kind::RESERVATION, "Reservations", key));

    let unsupported = uses.into_iter().map(|((feature, kind), objects)| Use { feature, kind, objects }).collect();
    let findings = Findings { pods: pods.len(), nodes: nodes.len(), unsupported };
    args.output.show(&findings, out)?;
    Ok(if findings.unsupported.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Report for Findings {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let (pods, nodes) = (count(self.pods as u64, "pod"), count(self.nodes as u64, "node"));
        let verdict =
            if self.unsupported.is_empty() { "Nothing needs koord-scheduler." } else { "These need koord-scheduler:" };
        writeln!(out, "Checked {nodes} and {pods} with the schedulerName koord-scheduler. {verdict}")?;
        let rows = self.unsupported.iter().map(|Use { feature, kind, objects }| {
            let examples: Vec<_> = objects.iter().take(MAX_NAMES).map(Key::as_str).collect();
            vec![feature.to_string(), kind.to_string(), examples.join(", "), objects.len().to_string()]
        });
        table(out, &["FEATURE", "KIND", "EXAMPLES", "COUNT"], 3, rows)
    }
}
