//! The cluster as decided under one set of objects, and what differs between two of those.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use headroom_model::{
    Key, Text,
    settings::{Rule, Section, Settings},
    views::{Node, Pod, pod::Phase, quota::Figure},
};
use headroom_node_resource::{State, desired::LENT};
use headroom_quota::Ledger;
use serde::Serialize;
use serde_json::{Value, json};

use super::manifests::Remarks;
use crate::{
    commands::{lent::Lent, snapshot::Snapshot, words},
    difference::{Difference, differences},
};

/// Stands for the rule of a node that matches none.
const NO_RULE: &str = "(cluster)";

pub struct Side {
    settings: Arc<Settings>,
    nodes: Vec<Outcome>,
    ledger: Ledger,
}

/// A node once everything decided for it is written.
struct Outcome {
    name: Key,
    state: State,
    node: Node,
    pods: Vec<Arc<Pod>>,
}

impl Side {
    pub fn new(snapshot: &Snapshot) -> Self {
        let pods = snapshot.handle.store::<Pod>();
        let outcomes = snapshot.decided().map(|it| Outcome {
            node: it.decision.node.applied_to(&it.node),
            pods: pods.by(headroom_runtime::Index::NODE, it.name.as_str()),
            name: it.name,
            state: it.decision.state,
        });
        let nodes: Vec<_> = outcomes.collect();
        // What nodes lend is part of the pool, so new settings can move shares too.
        let ledger = snapshot.ledger(nodes.iter().map(|outcome| &outcome.node));
        Self { settings: snapshot.decider().settings(), nodes, ledger }
    }

    /// What is written for a node apart from its amounts.
    fn fields(&self, node: &Node) -> Value {
        let ratios = node.annotations.iter().filter(|(key, _)| key.ends_with("-ratio"));
        let slo = headroom_node_spec::node_slo::decide(&self.settings, node, &Value::Null).spec;
        json!({"NodeSLO": slo, "Node": ratios.collect::<BTreeMap<_, _>>()})
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Move<T> {
    pub before: T,
    pub after: T,
}

#[derive(Serialize)]
pub struct Plan {
    #[serde(flatten)]
    pub remarks: Remarks,
    /// Those of the new settings, each with the nodes for which it is the first match.
    pub rules: Vec<RuleMatch>,
    pub nodes: Vec<NodeMove>,
    pub fields: Vec<FieldMove>,
    pub shares: Vec<ShareMove>,
    pub overfull: Vec<Overfull>,
}

#[derive(Serialize)]
pub struct RuleMatch {
    pub key: &'static str,
    pub rule: String,
    pub nodes: Vec<Key>,
}

#[derive(Serialize)]
pub struct NodeMove {
    pub name: Key,
    /// Its colocation rule under the new settings.
    pub rule: String,
    pub state: Move<State>,
    pub lent: Move<Option<Lent>>,
}

#[derive(Serialize)]
pub struct FieldMove {
    #[serde(flatten)]
    pub difference: Difference,
    pub nodes: Vec<Key>,
}

#[derive(Serialize)]
pub struct ShareMove {
    pub quota: Text,
    pub resource: Text,
    pub used: i64,
    #[serde(flatten)]
    pub share: Move<i64>,
}

/// A node that would lend less than before, and less than its pods have asked for.
#[derive(Serialize)]
pub struct Overfull {
    pub node: Key,
    pub resource: &'static str,
    pub pods: usize,
    pub requested: i64,
    #[serde(flatten)]
    pub lent: Move<i64>,
}

impl Plan {
    pub fn passes(&self) -> bool {
        self.remarks.faults.is_empty() && self.overfull.is_empty()
    }
    pub fn new(before: &Side, after: &Side, mut remarks: Remarks) -> Self {
        let silent = after.nodes.iter().filter(|outcome| outcome.state.is_withdrawn()).count() as u64;
        if silent > 0 {
            remarks
                .notes
                .push(format!("nothing would be lent by {} without a fresh report", words::count(silent, "node")));
        }
        let pairs = || before.nodes.iter().zip(&after.nodes);
        let node_move = |(old, new): (&Outcome, &Outcome)| NodeMove {
            name: new.name.clone(),
            rule: after.settings.rule_for(Section::Colocation, &new.node.labels).map_or(NO_RULE.into(), words::rule),
            state: Move { before: old.state, after: new.state },
            lent: Move { before: Lent::of(&old.node.allocatable), after: Lent::of(&new.node.allocatable) },
        };
        let edited = before.settings != after.settings;
        Self {
            remarks,
            rules: Section::ALL.into_iter().filter(|_| edited).flat_map(|section| matches(after, section)).collect(),
            nodes: pairs().map(node_move).collect(),
            fields: if edited { fields(before, after) } else { Vec::new() },
            shares: shares(&before.ledger, &after.ledger),
            overfull: pairs()
                .flat_map(|(old, new)| LENT.map(|resource| overfull(old, new, resource)))
                .flatten()
                .collect(),
        }
    }
}

fn matches(side: &Side, section: Section) -> Vec<RuleMatch> {
    let empty =
        |rule: &Rule| (rule.index, RuleMatch { key: section.key(), rule: words::rule(rule), nodes: Vec::new() });
    let mut rules: BTreeMap<_, _> = side.settings.rules(section).iter().map(empty).collect();
    for Outcome { name, node, .. } in &side.nodes {
        let first = side.settings.rule_for(section, &node.labels).and_then(|rule| rules.get_mut(&rule.index));
        first.into_iter().for_each(|rule| rule.nodes.push(name.clone()));
    }
    rules.into_values().collect()
}

/// Each distinct change once, with the nodes that it reaches.
fn fields(before: &Side, after: &Side) -> Vec<FieldMove> {
    let mut moves = BTreeMap::new();
    for (old, new) in before.nodes.iter().zip(&after.nodes) {
        for difference in differences(&before.fields(&old.node), &after.fields(&new.node)) {
            let identity = (difference.field.clone(), difference.before.to_string(), difference.after.to_string());
            moves.entry(identity).or_insert(FieldMove { difference, nodes: Vec::new() }).nodes.push(new.name.clone());
        }
    }
    moves.into_values().collect()
}

fn shares(before: &Ledger, after: &Ledger) -> Vec<ShareMove> {
    let mut moves = Vec::new();
    for new in after.reports() {
        let Some(quota) = new.quota else { continue };
        let old = before.report_of(&quota.key).map(|old| old.figures[Figure::Runtime].clone()).unwrap_or_default();
        let shared = &new.figures[Figure::Runtime];
        for resource in old.iter().chain(shared.iter()).map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let share = Move { before: old.amount(resource), after: shared.amount(resource) };
            if share.before != share.after {
                let used = new.figures[Figure::Used].amount(resource);
                moves.push(ShareMove { quota: quota.name.clone(), resource: resource.clone(), used, share });
            }
        }
    }
    moves
}

fn overfull(old: &Outcome, new: &Outcome, resource: &'static str) -> Option<Overfull> {
    let lent = Move { before: old.node.allocatable.amount(resource), after: new.node.allocatable.amount(resource) };
    let live = new.pods.iter().filter(|pod| pod.phase != Phase::Finished);
    let requests = live.map(|pod| pod.requests.amount(resource)).filter(|request| *request > 0);
    let (pods, requested) = requests.fold((0, 0_i64), |(pods, sum), request| (pods + 1, sum.saturating_add(request)));
    (lent.after < lent.before.min(requested)).then(|| Overfull {
        node: new.name.clone(),
        resource,
        pods,
        requested,
        lent,
    })
}
