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

use super::manifests::Messages;
use crate::{
    commands::{lent::Lent, snapshot::Snapshot, words},
    difference::{Difference, differences},
};

/// Shown as the rule of a node that matches none.
const NO_RULE: &str = "(cluster)";

pub struct Outcome {
    settings: Arc<Settings>,
    nodes: Vec<NodeOutcome>,
    ledger: Ledger,
}

/// A node once everything decided for it is written.
struct NodeOutcome {
    name: Key,
    state: State,
    node: Node,
    pods: Vec<Arc<Pod>>,
}

impl Outcome {
    pub fn new(snapshot: &Snapshot) -> Self {
        let pods = snapshot.handle.store::<Pod>();
        let outcomes = snapshot.decided().map(|it| NodeOutcome {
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
pub struct Change<T> {
    pub before: T,
    pub after: T,
}

#[derive(Serialize)]
pub struct Plan {
    #[serde(flatten)]
    pub messages: Messages,
    /// Those of the new settings, each with the nodes for which it is the first match.
    pub rules: Vec<RuleMatch>,
    pub nodes: Vec<NodeChange>,
    pub fields: Vec<FieldChange>,
    pub shares: Vec<ShareChange>,
    pub overfull: Vec<Overcommitted>,
}

#[derive(Serialize)]
pub struct RuleMatch {
    pub key: &'static str,
    pub rule: String,
    pub nodes: Vec<Key>,
}

#[derive(Serialize)]
pub struct NodeChange {
    pub name: Key,
    /// Its colocation rule under the new settings.
    pub rule: String,
    pub state: Change<State>,
    pub lent: Change<Option<Lent>>,
}

#[derive(Serialize)]
pub struct FieldChange {
    #[serde(flatten)]
    pub difference: Difference,
    pub nodes: Vec<Key>,
}

#[derive(Serialize)]
pub struct ShareChange {
    pub quota: Text,
    pub resource: Text,
    pub used: i64,
    #[serde(flatten)]
    pub share: Change<i64>,
}

/// A node that would lend less than before, and less than its pods have asked for.
#[derive(Serialize)]
pub struct Overcommitted {
    pub node: Key,
    pub resource: &'static str,
    pub pods: usize,
    pub requested: i64,
    #[serde(flatten)]
    pub lent: Change<i64>,
}

impl Plan {
    pub fn passes(&self) -> bool {
        self.messages.faults.is_empty() && self.overfull.is_empty()
    }
    pub fn new(before: &Outcome, after: &Outcome, mut messages: Messages) -> Self {
        let silent = after.nodes.iter().filter(|outcome| outcome.state.is_withdrawn()).count() as u64;
        if silent > 0 {
            let subject = words::count(silent, "node");
            messages.notes.push(format!("{subject} with no recent NodeMetric would lend nothing"));
        }
        let pairs = || before.nodes.iter().zip(&after.nodes);
        let node_change = |(old, new): (&NodeOutcome, &NodeOutcome)| NodeChange {
            name: new.name.clone(),
            rule: after.settings.rule_for(Section::Colocation, &new.node.labels).map_or(NO_RULE.into(), words::rule),
            state: Change { before: old.state, after: new.state },
            lent: Change { before: Lent::of(&old.node.allocatable), after: Lent::of(&new.node.allocatable) },
        };
        let edited = before.settings != after.settings;
        Self {
            messages,
            rules: Section::ALL.into_iter().filter(|_| edited).flat_map(|section| matches(after, section)).collect(),
            nodes: pairs().map(node_change).collect(),
            fields: if edited { fields(before, after) } else { Vec::new() },
            shares: shares(&before.ledger, &after.ledger),
            overfull: pairs()
                .flat_map(|(old, new)| LENT.map(|resource| overfull(old, new, resource)))
                .flatten()
                .collect(),
        }
    }
}

fn matches(side: &Outcome, section: Section) -> Vec<RuleMatch> {
    let empty = |rule: &Rule| RuleMatch { key: section.key(), rule: words::rule(rule), nodes: Vec::new() };
    let mut rules: Vec<_> = side.settings.rules(section).iter().map(empty).collect();
    for NodeOutcome { name, node, .. } in &side.nodes {
        side.settings
            .rule_for(section, &node.labels)
            .into_iter()
            .for_each(|rule| rules[rule.index].nodes.push(name.clone()));
    }
    rules
}

/// Each distinct change once, with the nodes that it reaches.
fn fields(before: &Outcome, after: &Outcome) -> Vec<FieldChange> {
    let mut changes = BTreeMap::new();
    for (old, new) in before.nodes.iter().zip(&after.nodes) {
        for difference in differences(&before.fields(&old.node), &after.fields(&new.node)) {
            let identity = (difference.field.clone(), difference.before.to_string(), difference.after.to_string());
            changes
                .entry(identity)
                .or_insert(FieldChange { difference, nodes: Vec::new() })
                .nodes
                .push(new.name.clone());
        }
    }
    changes.into_values().collect()
}

fn shares(before: &Ledger, after: &Ledger) -> Vec<ShareChange> {
    let mut changes = Vec::new();
    for new in after.reports() {
        let Some(quota) = new.quota else { continue };
        let old = before.report_of(&quota.key).map(|old| old.figures[Figure::Runtime].clone()).unwrap_or_default();
        let shared = &new.figures[Figure::Runtime];
        for resource in old.iter().chain(shared.iter()).map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let share = Change { before: old.amount(resource), after: shared.amount(resource) };
            if share.before != share.after {
                let used = new.figures[Figure::Used].amount(resource);
                changes.push(ShareChange { quota: quota.name.clone(), resource: resource.clone(), used, share });
            }
        }
    }
    changes
}

fn overfull(old: &NodeOutcome, new: &NodeOutcome, resource: &'static str) -> Option<Overcommitted> {
    let lent = Change { before: old.node.allocatable.amount(resource), after: new.node.allocatable.amount(resource) };
    let live = new.pods.iter().filter(|pod| pod.phase != Phase::Finished);
    let requests = live.map(|pod| pod.requests.amount(resource)).filter(|request| *request > 0);
    let (pods, requested) = requests.fold((0, 0_i64), |(pods, sum), request| (pods + 1, sum.saturating_add(request)));
    let node = new.name.clone();
    (lent.after < lent.before.min(requested)).then_some(Overcommitted { node, resource, pods, requested, lent })
}
