//! The runs of one replay, side by side.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    io::{self, Write},
};

use headroom_model::{Key, Timestamp};
use headroom_replay::Outcome;
use serde::Serialize;

use super::run::{Run, gain_and_risk};
use crate::commands::{
    Report,
    lent::Lent,
    words::{Rows, change, cores, span},
};

const MAX_CHANGED_NODES: usize = 10;
pub const AMOUNTS: [&str; 4] = ["Batch CPU", "Batch memory", "Mid CPU", "Mid memory"];

#[derive(Serialize)]
pub struct Backtest {
    pub start: Timestamp,
    pub end: Timestamp,
    /// What a manager really wrote, if the input has that.
    pub actual: Option<Run>,
    /// Simulated with the recorded settings.
    pub recorded: Run,
    pub candidate: Option<Run>,
    /// The nodes whose mean batch CPU differs most.
    movers: Vec<NodeChange>,
}

/// A node's mean lent amounts in each simulated run.
#[derive(Serialize)]
struct NodeChange {
    node: Key,
    recorded: Lent,
    candidate: Lent,
}

impl Backtest {
    pub fn new(outcome: &Outcome, actual: Option<Run>, recorded: Run, candidate: Option<Run>) -> Self {
        let pairs = candidate.iter().flat_map(|run| &run.node_means).filter_map(|(node, mean)| {
            Some(NodeChange { node: node.clone(), recorded: *recorded.node_means.get(node)?, candidate: *mean })
        });
        let distance = |change: &NodeChange| change.recorded.0[0].abs_diff(change.candidate.0[0]);
        let mut movers: Vec<_> = pairs.filter(|change| distance(change) > 0).collect();
        movers.sort_by_key(|change| Reverse(distance(change)));
        movers.truncate(MAX_CHANGED_NODES);
        Self { start: outcome.start, end: outcome.handle.clock.now(), actual, recorded, candidate, movers }
    }

    pub fn runs(&self) -> Vec<(&'static str, &Run)> {
        let runs = [self.actual.as_ref(), Some(&self.recorded), self.candidate.as_ref()];
        ["actual", "simulated", "candidate"]
            .into_iter()
            .zip(runs)
            .filter_map(|(name, run)| Some((name, run?)))
            .collect()
    }

    /// Less than a minute gives no figure worth a table.
    pub fn gain_and_risk(&self) -> Vec<Rows> {
        if self.end.duration_since(self.start).as_mins() > 0 { gain_and_risk(&self.runs()).into() } else { Vec::new() }
    }

    pub fn tables(&self) -> Vec<Rows> {
        [self.totals()].into_iter().chain(self.gain_and_risk()).chain([self.changed_nodes()]).collect()
    }

    fn totals(&self) -> Rows {
        let runs = self.runs();
        let row = |name: String, figure: &dyn Fn(&Run) -> Option<(f64, String)>| {
            let cells = runs.iter().map(|(_, run)| figure(run).map_or("-".into(), |(_, text)| text));
            let pair = figure(&self.recorded).zip(self.candidate.as_ref().and_then(figure));
            [name].into_iter().chain(cells).chain(pair.map(|(before, after)| change(before.0, after.0))).collect()
        };
        let amount = |lent: Lent, index: usize| Some((lent.0[index] as f64, lent.words()[index].clone()));
        let number = |number: u64| Some((number as f64, number.to_string()));
        let mut rows = Vec::new();
        for (index, name) in AMOUNTS.iter().enumerate() {
            rows.push(row(format!("{name}, mean"), &|run| amount(run.mean, index)));
            rows.push(row(format!("{name}, lowest"), &|run| amount(run.lowest, index)));
        }
        rows.push(row("Withdrawals".into(), &|run| number(run.withdrawals)));
        let writes = runs.iter().flat_map(|(_, run)| &run.writes);
        for kind in writes.flat_map(|writes| writes.0.keys()).collect::<BTreeSet<_>>() {
            rows.push(row(format!("{kind} writes"), &|run| number(run.writes.as_ref()?.of(kind))));
        }
        let names = runs.iter().map(|(name, _)| *name).chain(self.candidate.as_ref().map(|_| "change"));
        Rows::new(&Vec::from_iter(["Whole cluster"].into_iter().chain(names)), rows)
    }

    fn changed_nodes(&self) -> Rows {
        let row = |NodeChange { node, recorded, candidate }: &NodeChange| {
            let (before, after) = (recorded.0[0], candidate.0[0]);
            vec![node.to_string(), cores(before), cores(after), change(before as f64, after as f64)]
        };
        Rows::new(&["Mean batch CPU", "simulated", "candidate", "change"], self.movers.iter().map(row).collect())
    }
}

impl Report for Backtest {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { start, end, .. } = *self;
        writeln!(out, "Replayed {}, from {start:.0} to {end:.0}.", span(start, end))?;
        self.tables().into_iter().try_for_each(|rows| rows.print(out))
    }
}
