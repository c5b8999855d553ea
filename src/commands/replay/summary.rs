//! How a replay ended: what each node lends, each quota's use and share, and the writes.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Arc,
};

use headroom_model::{
    Compute, Key, Options, Timestamp, escaped, names,
    settings::Section,
    views::{
        Node, Pod,
        quota::{Figure, Quota},
    },
};
use headroom_node_resource::{Decider, State};
use headroom_quota::{Ledger, ledger::Role};
use serde::Serialize;

use super::{
    backtest::Backtest,
    run::{Gain, Risk, Run},
    writes::{JSON_PREFIX, WriteCounts},
};
use crate::commands::{
    lent::Lent,
    words::{self, cores, count, gibibytes, span, table},
};
use headroom_input::Notes;
use headroom_replay::Outcome;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary<'a> {
    start: Timestamp,
    end: Timestamp,
    timed: bool,
    entries: u64,
    undecodable: u64,
    skipped: BTreeMap<String, u64>,
    cut_off: bool,
    nodes: Vec<NodeRow>,
    quotas: Vec<QuotaRow>,
    writes: WriteCounts,
    gain: &'a Gain,
    risk: &'a Risk,
    actual: Option<&'a Run>,
    #[serde(skip)]
    runs: &'a Backtest,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeRow {
    name: Key,
    state: State,
    rule: Option<String>,
    reported: Option<Timestamp>,
    /// From the node's status, which can lag the last report by the write threshold.
    lent: Option<Lent>,
    gpus: i64,
}

#[derive(Serialize)]
struct QuotaRow {
    name: Key,
    #[serde(skip)]
    depth: usize,
    used: Compute,
    request: Compute,
    /// `None` for a quota that takes no share.
    share: Option<Compute>,
}

impl<'a> Summary<'a> {
    pub fn new(outcome: &Outcome, options: &Options, runs: &'a Backtest, notes: &Notes) -> Self {
        let Outcome { handle, start, timed, entries, undecodable, .. } = outcome;
        let (end, decider, nodes) = (handle.clock.now(), Decider::new(handle, options), handle.store::<Node>().all());
        let settings = decider.settings();
        let node_row = |(name, node): &(Key, Arc<Node>)| {
            let decision = decider.decide(name, node, end);
            NodeRow {
                name: name.clone(),
                state: decision.state,
                rule: settings.rule_for(Section::Colocation, &node.labels).map(words::rule),
                reported: decision.report().map(|report| report.made(end)),
                lent: Lent::of(&node.allocatable),
                gpus: node.allocatable.amount(names::GPU_CORE) / 100,
            }
        };
        Self {
            start: *start,
            end,
            timed: *timed,
            entries: *entries,
            undecodable: *undecodable,
            skipped: notes.skipped.clone(),
            cut_off: notes.cut_off.is_some(),
            quotas: quota_rows(outcome, &nodes, options),
            nodes: nodes.iter().map(node_row).collect(),
            writes: runs.recorded.writes.clone().unwrap_or_default(),
            gain: &runs.recorded.gain,
            risk: &runs.recorded.risk,
            actual: runs.actual.as_ref(),
            runs,
        }
    }

    /// Completes the JSON object that the writes were printed into.
    pub fn print_after_writes(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{}\n],\"summary\":", if self.writes.0.is_empty() { JSON_PREFIX } else { "" })?;
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out, "}}")
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { start, end, .. } = *self;
        let entries = count(self.entries, "event");
        if self.timed {
            writeln!(out, "Replayed {entries} over {}, from {start:.0} to {end:.0}.", span(start, end))?;
        } else {
            writeln!(out, "Replayed {entries} that have no timestamps, as of {end:.0}.")?;
        }
        if !self.skipped.is_empty() {
            let kinds: Vec<_> = self.skipped.iter().map(|(kind, number)| format!("{number} {kind}")).collect();
            writeln!(out, "Skipped kinds that Headroom does not read: {}.", escaped(&kinds.join(", ")))?;
        }
        if self.undecodable > 0 {
            writeln!(out, "Left out {} that did not decode.", count(self.undecodable, "object"))?;
        }

        let total: Lent = self.nodes.iter().filter_map(|node| node.lent).sum();
        let gpus = self.nodes.iter().fold(0, |sum: i64, node| sum.saturating_add(node.gpus));
        let total = (self.nodes.len() > 1).then(|| node_cells(["total", "", ""], Some(total), gpus));
        let header = ["NODE", "RULE", "STATE", "BATCH CPU", "BATCH MEMORY", "MID CPU", "MID MEMORY", "GPUS"];
        table(out, &header, 3, self.nodes.iter().map(|node| node.cells(end)).chain(total))?;

        let header = ["QUOTA", "CPU USED", "REQUEST", "SHARE", "MEMORY USED", "REQUEST", "SHARE"];
        table(out, &header, 1, self.quotas.iter().map(QuotaRow::cells))?;

        self.runs.gain_and_risk().into_iter().try_for_each(|rows| rows.print(out))?;

        let rows = self.writes.0.iter().map(|(kind, verbs)| {
            let figures = ["create", "patch", "delete"].map(|verb| verbs.get(verb).unwrap_or(&0).to_string());
            [kind.to_string()].into_iter().chain(figures).collect()
        });
        table(out, &["WRITES", "CREATE", "PATCH", "DELETE"], 1, rows)?;
        if self.writes.0.is_empty() { writeln!(out, "\nNo writes.") } else { Ok(()) }
    }
}

/// Computed from the ledger, because the stored status may have been written by koord-scheduler.
fn quota_rows(outcome: &Outcome, nodes: &[(Key, Arc<Node>)], options: &Options) -> Vec<QuotaRow> {
    let (pods, quotas) = (outcome.handle.store::<Pod>().all(), outcome.handle.store::<Quota>().all());
    let (nodes, pods) = (nodes.iter().map(|(_, node)| &**node), pods.iter().map(|(_, pod)| &**pod));
    let ledger = Ledger::of(nodes, pods, quotas.into_iter().map(|(_, quota)| quota), options.gates);
    let rows = ledger.reports().filter(|report| report.role != Role::Root).filter_map(|report| {
        let figure = |figure| Compute::from(&report.figures[figure]);
        Some(QuotaRow {
            name: report.quota?.key.clone(),
            depth: report.depth,
            used: figure(Figure::Used),
            request: figure(Figure::Request),
            share: (report.role == Role::Member).then(|| figure(Figure::Runtime)),
        })
    });
    rows.collect()
}

impl NodeRow {
    fn cells(&self, now: Timestamp) -> Vec<String> {
        let state = words::state(self.state, self.reported, now);
        node_cells([self.name.as_str(), self.rule.as_deref().unwrap_or("-"), &state], self.lent, self.gpus)
    }
}

fn node_cells(names: [&str; 3], lent: Option<Lent>, gpus: i64) -> Vec<String> {
    let amounts = lent.map_or(["-"; 4].map(String::from), Lent::words);
    let gpus = if gpus == 0 { "-".into() } else { gpus.to_string() };
    names.map(String::from).into_iter().chain(amounts).chain([gpus]).collect()
}

impl QuotaRow {
    fn cells(&self) -> Vec<String> {
        let figures = [Some(self.used), Some(self.request), self.share];
        let cpu = figures.map(|figure| figure.map_or("-".into(), |figure| cores(figure.cpu.0)));
        let memory = figures.map(|figure| figure.map_or("-".into(), |figure| gibibytes(figure.memory.0)));
        let name = words::indented(self.name.name(), self.depth);
        [name].into_iter().chain(cpu).chain(memory).collect()
    }
}
