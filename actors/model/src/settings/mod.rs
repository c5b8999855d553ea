//! The SLO ConfigMap: read once for each edit, checked, and merged for any node.
//!
//! A node's settings come in layers: the defaults, the cluster's strategy, the first rule that matches, the node's
//! annotation, its labels. [`schema`] lists every field, and one reader and one merge serve all the keys.

pub mod field;
pub mod overrides;
pub mod schema;

mod advice;
mod code;
mod duration;
mod finding;
mod layers;
mod load_aware;
mod network;
mod overlap;
mod reader;
mod section;
mod source;
#[cfg(test)]
mod tests;
mod typed;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    code::{Code, Severity},
    finding::{Effect, Finding, Refusal, nearest, within_edits},
    layers::Rule,
    load_aware::{GoDuration, LoadAware, PerResource},
    overlap::selectors_overlap,
    reader::read_manifest,
    section::Section,
    source::{Setting, Source},
    typed::{Amplification, Colocation, Lending, MidMode, Normalization, Policy},
};
use self::{finding::excerpt, layers::Layers};
use crate::{DecodeError, Key, Kind, Labels, View, json::or_default, kind, views::Node, wire::Meta, wire_object};

/// The default is what a cluster with no ConfigMap gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// In the order of [`Section::ALL`].
    keys: [(Validity, Arc<Layers>); Section::ALL.len()],
    findings: Vec<Finding>,
    /// What works as intended, though the ConfigMap webhook refuses it as koord-manager's does.
    webhook_only: Vec<Finding>,
}

/// Which text of a key is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Validity {
    /// The one in the ConfigMap, or the defaults if the key is absent.
    Current,
    /// The key is broken, and an earlier text applies.
    LastGood,
    /// The key has been broken since start-up, so objects keep their stored values. New nodes and withdrawals use the
    /// defaults, with the node's own labels and annotations.
    Unknown,
}

/// What one key gives one node.
#[derive(Clone, Debug, PartialEq)]
pub struct ForNode<T> {
    pub value: T,
    pub validity: Validity,
    /// Mistakes in the node's own labels and annotations.
    pub problems: Vec<Finding>,
}

impl<T> ForNode<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> ForNode<U> {
        ForNode { value: convert(self.value), validity: self.validity, problems: self.problems }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse(&BTreeMap::new())
    }
}

impl Settings {
    /// Reads a ConfigMap's `data`. A key that is broken has [`Validity::Unknown`].
    pub fn parse(data: &BTreeMap<String, String>) -> Self {
        let mut findings = misspelt_keys(data);
        let read = Section::ALL.map(|section| match data.get(section.key()) {
            // Only this key has always meant the defaults when it is blank.
            Some(text) if !(text.is_empty() && section == Section::Colocation) => {
                let (layers, found) = Layers::read(section, text);
                findings.extend(found.into_iter().chain(overlap::check(&layers)));
                layers
            }
            _ => Layers::defaults(section),
        });
        findings.extend(network::check(&read[Section::Qos as usize], &read[Section::System as usize]));
        findings.extend(rules_that_cannot_enable(&read[Section::Colocation as usize]));
        findings.sort_by_key(|finding| finding.section);
        let keys = read.map(|layers| {
            let broken = findings.iter().any(|f| f.section == Some(layers.section) && f.effect == Effect::KeyUnusable);
            if broken {
                (Validity::Unknown, Arc::new(Layers::defaults(layers.section)))
            } else {
                (Validity::Current, Arc::new(layers))
            }
        });
        let (webhook_only, findings) = findings.into_iter().partition(|it| it.code == Code::WebhookRefuses);
        Self { keys, findings, webhook_only }
    }

    /// Every key is [`Validity::Unknown`], so what the settings decide stays as stored.
    pub fn unknown() -> Self {
        let defaults = Self::default();
        Self { keys: defaults.keys.map(|(_, layers)| (Validity::Unknown, layers)), ..defaults }
    }

    /// Every mistake in the ConfigMap as it is now, by key.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The findings, and what only the ConfigMap webhook objects to.
    pub fn webhook_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(&self.webhook_only)
    }

    pub fn validity(&self, section: Section) -> Validity {
        self.keys[section as usize].0
    }

    fn layers(&self, section: Section) -> &Layers {
        &self.keys[section as usize].1
    }

    pub fn rules(&self, section: Section) -> &[Rule] {
        &self.layers(section).rules
    }

    /// The rule that a node with these labels gets, if any.
    pub fn rule_for(&self, section: Section, labels: &Labels) -> Option<&Rule> {
        self.layers(section).rule_for(labels)
    }

    /// A finding if more than one of the key's rules match this node.
    pub fn conflict(&self, section: Section, node: &str, labels: &Labels) -> Option<Finding> {
        overlap::conflict(section, self.rules(section), node, labels)
    }

    /// The findings that `--node-strategy-name-need-check` adds: each rule needs a name of its own.
    pub fn name_findings(&self, section: Section) -> Vec<Finding> {
        overlap::names(section, self.rules(section))
    }

    /// All the layers merged, as JSON with the schema's names.
    pub fn strategy(&self, section: Section, node: &Node) -> ForNode<Arc<Value>> {
        self.strategy_under(section, self.rule_for(section, &node.labels), node)
    }

    fn strategy_under(&self, section: Section, rule: Option<&Rule>, node: &Node) -> ForNode<Arc<Value>> {
        let mut value = self.layers(section).strategy(rule).clone();
        let mut problems = Vec::new();
        for (_, layer) in overrides::layers(section, node, &mut problems) {
            field::merge(section.fields(), Arc::make_mut(&mut value), &layer);
        }
        ForNode { value, validity: self.validity(section), problems }
    }

    pub fn colocation(&self, node: &Node) -> ForNode<Colocation> {
        let layers = self.layers(Section::Colocation);
        let rule = layers.rule_for(&node.labels);
        self.strategy_under(Section::Colocation, rule, node).map(|strategy| {
            let is_overridden = !Arc::ptr_eq(&strategy, layers.strategy(rule));
            if is_overridden { Colocation::new(&strategy, &layers.cluster) } else { layers.colocation(rule) }
        })
    }

    /// For the nodes of the rule with this index, or else of no rule, before their own labels and annotations.
    pub fn colocation_of_rule(&self, index: Option<usize>) -> Colocation {
        let layers = self.layers(Section::Colocation);
        layers.colocation(layers.rules.iter().find(|rule| Some(rule.index) == index))
    }

    pub fn normalization(&self, node: &Node) -> ForNode<Normalization> {
        self.strategy(Section::Normalization, node).map(Normalization)
    }

    pub fn amplification(&self, node: &Node) -> ForNode<Amplification> {
        self.strategy(Section::Amplification, node).map(Amplification)
    }
}

/// A rule can switch lending off for its nodes, but not on.
fn rules_that_cannot_enable(colocation: &Layers) -> impl Iterator<Item = Finding> {
    let rules =
        colocation.rules.iter().filter(|rule| colocation.cluster["enable"] != true && rule.own["enable"] == true);
    let cause = "is true, but the cluster's enable is not, so the rule's nodes lend nothing";
    let finding =
        move |rule: &Rule| Finding::new(Section::Colocation, &format!("{}.enable", rule.path), cause, Effect::Ignored);
    rules.map(move |rule| finding(rule).coded(Code::RuleCannotEnable))
}

/// Other programs keep their own keys in this ConfigMap, so only a name close to one of ours is reported.
fn misspelt_keys(data: &BTreeMap<String, String>) -> Vec<Finding> {
    let misspelt = |given: &String| {
        let meant = within_edits(3, given, Section::ALL.map(Section::key)).or_else(|| key_with_words_of(given))?;
        let section = Section::ALL.into_iter().find(|section| section.key() == meant);
        Some(Finding {
            key: excerpt(given),
            ..Finding::new(section, "", "unknown key", Effect::Ignored).coded(Code::UnknownKey).suggesting(Some(meant))
        })
    };
    data.keys().filter_map(misspelt).collect()
}

/// The only key that has all the words of `given`, as `resource-qos-config` has those of `qos.json`.
fn key_with_words_of(given: &str) -> Option<&'static str> {
    let lower = given.to_lowercase();
    let words = lower.split(['-', '_', '.']).filter(|word| !["config", "cfg", "json", "yaml"].contains(word));
    let has_all = |key: &&str| words.clone().all(|word| key.split('-').any(|its| its == word));
    let mut keys = Section::ALL.into_iter().map(Section::key).filter(has_all);
    keys.next().filter(|key| *key != given && keys.next().is_none())
}

impl View for Settings {
    const KIND: &'static Kind = kind::CONFIG_MAP;
    const NAME: &'static str = "settings";
    type Wire = Wire;

    fn project(_: &Key, wire: Wire) -> Result<Self, DecodeError> {
        Ok(Self::parse(&wire.data))
    }

    fn inherit_from(mut self, previous: &Self) -> Self {
        for (key, (validity, layers)) in self.keys.iter_mut().zip(&previous.keys) {
            if key.0 == Validity::Unknown && *validity != Validity::Unknown {
                *key = (Validity::LastGood, layers.clone());
            }
        }
        self
    }

    /// Other programs keep keys in the ConfigMap too. Their names stay, since one may be ours, misspelt.
    fn redact(config_map: &mut Value) {
        let data = config_map["data"].as_object_mut().into_iter().flatten();
        let foreign = data.filter(|(name, _)| Section::ALL.iter().all(|section| section.key() != *name));
        foreign.for_each(|(_, text)| *text = "".into());
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub data: BTreeMap<String, String>,
}

wire_object!(Wire);
