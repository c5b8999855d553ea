//! Every node, a line each.

use std::io::{self, Write};

use headroom_model::{Key, Timestamp, settings::Section};
use headroom_node_resource::State;
use serde::Serialize;

use super::node::{Mismatch, Stored};
use crate::commands::{
    Report,
    lent::Lent,
    snapshot::{Decided, Snapshot},
    words::{self, span, table},
};

#[derive(Serialize)]
pub struct Nodes {
    time: Timestamp,
    nodes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: Key,
    state: State,
    rule: Option<String>,
    reported: Option<Timestamp>,
    lent: Option<Lent>,
    /// The most important reason why the stored amounts differ from the decided ones.
    difference: Option<Mismatch>,
}

impl Nodes {
    pub fn new(snapshot: &Snapshot) -> Self {
        let settings = snapshot.decider().settings();
        let row = |Decided { name, node, decision, .. }| Row {
            name,
            state: decision.state,
            rule: settings.rule_for(Section::Colocation, &node.labels).map(words::rule),
            reported: decision.report().map(|report| report.made(snapshot.now())),
            lent: Lent::of(&decision.node.applied_to(&node).allocatable),
            difference: Stored::all(&node, &decision).iter().filter_map(|stored| stored.difference).max(),
        };
        Self { time: snapshot.now(), nodes: snapshot.decided().map(row).collect() }
    }
}

impl Report for Nodes {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let lending = self.nodes.iter().filter(|row| row.state == State::Lending).count();
        if self.nodes.iter().any(|row| row.state == State::Frozen) {
            writeln!(out, "colocation-config is broken, so these are the amounts as stored.")?;
        } else {
            writeln!(out, "{lending} of {} lend.", words::count(self.nodes.len() as u64, "node"))?;
        }
        let cells = |row: &Row| {
            let names = [
                row.name.to_string(),
                row.rule.clone().unwrap_or("-".into()),
                words::state(row.state, row.reported, self.time),
                row.reported.map_or("-".into(), |time| span(time, self.time)),
                Mismatch::status(row.difference).into(),
            ];
            names.into_iter().chain(row.lent.map_or(["-"; 4].map(String::from), Lent::words)).collect()
        };
        let header =
            ["NODE", "RULE", "STATE", "REPORT AGE", "STATUS", "BATCH CPU", "BATCH MEMORY", "MID CPU", "MID MEMORY"];
        table(out, &header, 5, self.nodes.iter().map(cells))
    }
}
