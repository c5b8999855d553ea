//! A plan as tables. Long lists are cut, and say so; the JSON has them whole.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use headroom_model::Key;
use serde_json::Value;

use super::compare::{Move, NodeMove, Plan};
use crate::commands::{
    Report,
    lent::Lent,
    words::{amount, count, table},
};

const MOVERS: usize = 10;
const ROWS: usize = 40;
const NAMES: usize = 3;
const LONGEST_VALUE: usize = 48;
const AMOUNTS: [&str; 4] = ["BATCH CPU", "BATCH MEMORY", "MID CPU", "MID MEMORY"];

fn arrow(before: String, after: String) -> String {
    if before == after { after } else { format!("{before} -> {after}") }
}

fn lent_cells(lent: Move<Lent>) -> impl Iterator<Item = String> {
    lent.before.words().into_iter().zip(lent.after.words()).map(|(before, after)| arrow(before, after))
}

fn some_of(nodes: &[Key]) -> String {
    let named = nodes.iter().take(NAMES).map(Key::as_str).collect::<Vec<_>>().join(", ");
    match nodes.len() {
        0 => "none".into(),
        1..=NAMES => named,
        all => format!("{named} and {} more", all - NAMES),
    }
}

fn value(value: &Value) -> String {
    let text = if value.is_null() { "-".into() } else { value.to_string() };
    if text.chars().count() > LONGEST_VALUE { text.chars().take(LONGEST_VALUE).chain(['…']).collect() } else { text }
}

fn cut(
    out: &mut dyn Write,
    header: &[&str],
    names: usize,
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let left_out = rows.len().saturating_sub(ROWS);
    table(out, header, names, rows.take(ROWS))?;
    if left_out > 0 { writeln!(out, "and {left_out} more; -o json has all") } else { Ok(()) }
}

impl NodeMove {
    fn amounts(&self) -> Move<Lent> {
        Move { before: self.lent.before.unwrap_or_default(), after: self.lent.after.unwrap_or_default() }
    }
}

impl Plan {
    fn by_rule(&self) -> Vec<Vec<String>> {
        let mut groups: BTreeMap<&str, Vec<&NodeMove>> = BTreeMap::new();
        self.nodes.iter().for_each(|node| groups.entry(&node.rule).or_default().push(node));
        let total = (groups.len() > 1).then(|| ("total", self.nodes.iter().collect()));
        let row = |(rule, nodes): (&str, Vec<&NodeMove>)| {
            let sum = |side: fn(Move<Lent>) -> Lent| nodes.iter().map(|node| side(node.amounts())).sum();
            let lent = Move { before: sum(|it| it.before), after: sum(|it| it.after) };
            [rule.into(), nodes.len().to_string()].into_iter().chain(lent_cells(lent)).collect()
        };
        groups.into_iter().chain(total).map(row).collect()
    }

    /// The nodes whose amounts change, the largest change first. A core weighs as much as 4Gi, a common shape.
    fn movers(&self) -> Vec<&NodeMove> {
        const WEIGHTS: [f64; 4] = [1e-3, 0.25 / (1u64 << 30) as f64, 1e-3, 0.25 / (1u64 << 30) as f64];
        let distance = |node: &NodeMove| {
            let Move { before, after } = node.amounts();
            (0..WEIGHTS.len()).map(|at| before.0[at].abs_diff(after.0[at]) as f64 * WEIGHTS[at]).sum::<f64>()
        };
        let mut movers: Vec<_> = self.nodes.iter().filter(|node| node.lent.before != node.lent.after).collect();
        movers.sort_by(|a, b| distance(b).total_cmp(&distance(a)));
        movers
    }
}

impl Report for Plan {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let movers = self.movers();
        let (nodes, fields) = (count(self.nodes.len() as u64, "node"), count(self.fields.len() as u64, "field change"));
        writeln!(
            out,
            "{} of {nodes} would lend other amounts; {fields}; {}.",
            movers.len(),
            count(self.shares.len() as u64, "share change")
        )?;

        cut(out, &["FAULT"], 1, self.remarks.faults.iter().map(|fault| vec![fault.clone()]))?;
        cut(out, &["NOTE"], 1, self.remarks.notes.iter().map(|note| vec![note.clone()]))?;
        let rules = self.rules.iter().map(|it| vec![it.key.into(), it.rule.clone(), some_of(&it.nodes)]);
        table(out, &["KEY", "RULE", "NODES"], 3, rules)?;
        if !movers.is_empty() {
            table(out, &[&["LENT BY RULE", "NODES"], &AMOUNTS[..]].concat(), 1, self.by_rule())?;
            let row =
                |node: &&NodeMove| [node.name.to_string()].into_iter().chain(lent_cells(node.amounts())).collect();
            table(out, &[&["LARGEST MOVERS"], &AMOUNTS[..]].concat(), 1, movers.iter().take(MOVERS).map(row))?;
        }
        let fields = self.fields.iter().map(|it| {
            vec![
                it.difference.field.clone(),
                value(&it.difference.before),
                value(&it.difference.after),
                some_of(&it.nodes),
            ]
        });
        cut(out, &["FIELD", "BEFORE", "AFTER", "NODES"], 4, fields)?;

        let moved =
            |resource: &str, it: Move<i64>| arrow(amount(resource, Some(it.before)), amount(resource, Some(it.after)));
        let shares = self.shares.iter().map(|it| {
            vec![
                it.quota.to_string(),
                it.resource.to_string(),
                amount(&it.resource, Some(it.used)),
                moved(&it.resource, it.share),
            ]
        });
        cut(out, &["QUOTA", "RESOURCE", "USED", "SHARE"], 2, shares)?;
        let overfull = self.overfull.iter().map(|it| {
            let requested = amount(it.resource, Some(it.requested));
            vec![it.node.to_string(), it.resource.into(), it.pods.to_string(), requested, moved(it.resource, it.lent)]
        });
        cut(out, &["WOULD NOT FIT ON", "RESOURCE", "PODS", "REQUESTED", "LENT"], 2, overfull)
    }
}
