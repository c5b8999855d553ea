//! Rules that can never match, and rules that match the same nodes, as far as their selectors alone can tell.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Expression;

use super::{Code, Effect, Finding, Refusal, Rule, Section, finding::excerpt, layers::Layers};
use crate::Selector;

/// Comparing rules takes the square of their number, so only this many are compared.
pub const MAX_RULES: usize = 1000;
/// The label sets tried for one key, shared evenly among its rules.
const MAX_EXAMPLES: usize = 4000;

/// The states of one label that a selector accepts; `None` is the label's absence.
#[derive(Clone)]
enum Accepted<'a> {
    Only(BTreeSet<Option<&'a str>>),
    AllBut(BTreeSet<Option<&'a str>>),
}

impl Accepted<'_> {
    const ANYTHING: Self = Self::AllBut(BTreeSet::new());

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Only(a), Self::Only(b)) => Self::Only(&a & &b),
            (Self::Only(a), Self::AllBut(b)) | (Self::AllBut(b), Self::Only(a)) => Self::Only(&a - &b),
            (Self::AllBut(a), Self::AllBut(b)) => Self::AllBut(&a | &b),
        }
    }

    fn is_within(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Only(a), Self::Only(b)) => a.is_subset(b),
            (Self::Only(a), Self::AllBut(b)) => a.is_disjoint(b),
            (Self::AllBut(a), Self::AllBut(b)) => b.is_subset(a),
            (Self::AllBut(_), Self::Only(_)) => false,
        }
    }
}

type Requirements<'a> = BTreeMap<&'a str, Accepted<'a>>;

fn requirements(selector: &Selector) -> Requirements<'_> {
    let mut requirements = Requirements::new();
    for expression in selector.expressions() {
        let (key, accepted) = match expression {
            Expression::Equal(key, value) => (key, Accepted::Only([Some(value.as_str())].into())),
            Expression::NotEqual(key, value) => (key, Accepted::AllBut([Some(value.as_str())].into())),
            Expression::In(key, values) => (key, Accepted::Only(values.iter().map(|v| Some(v.as_str())).collect())),
            Expression::NotIn(key, values) => {
                (key, Accepted::AllBut(values.iter().map(|v| Some(v.as_str())).collect()))
            }
            Expression::Exists(key) => (key, Accepted::AllBut([None].into())),
            Expression::DoesNotExist(key) => (key, Accepted::Only([None].into())),
        };
        let so_far = requirements.remove(key.as_str()).unwrap_or(Accepted::ANYTHING);
        requirements.insert(key, so_far.and(accepted));
    }
    requirements
}

/// Whether every node that meets `narrow` meets `wide`.
fn implies(narrow: &Requirements, wide: &Requirements) -> bool {
    let anything = Accepted::ANYTHING;
    wide.iter().all(|(key, accepted)| narrow.get(key).unwrap_or(&anything).is_within(accepted))
}

/// Whether two selectors evidently match some of the same objects: they do not contradict each other, and one is empty
/// or they test a common label. Selectors on unrelated labels are taken to be meant for different objects.
pub fn selectors_overlap(a: &Selector, b: &Selector) -> bool {
    let (a, b) = (requirements(a), requirements(b));
    let common: Vec<_> = a.iter().filter_map(|(key, its)| Some(its.clone().and(b.get(key)?.clone()))).collect();
    (a.is_empty() || b.is_empty() || !common.is_empty())
        && !common.iter().any(|both| matches!(both, Accepted::Only(set) if set.is_empty()))
}

pub fn check(layers: &Layers) -> Vec<Finding> {
    let rules = &layers.rules[..layers.rules.len().min(MAX_RULES)];
    let mut overlaps = overlaps(rules);
    let valid: Vec<_> = rules.iter().filter_map(|rule| Some((rule, requirements(rule.selector.as_ref()?)))).collect();
    let mut findings = Vec::new();
    for (position, (rule, own)) in valid.iter().enumerate() {
        let overlap = overlaps.remove(&rule.index);
        let impossible = own.iter().find(|(_, accepted)| matches!(accepted, Accepted::Only(set) if set.is_empty()));
        let shadowing = valid[..position].iter().find(|(_, earlier)| implies(own, earlier));
        let (cause, effect) = match (impossible, shadowing, &overlap) {
            (Some((key, _)), ..) => {
                (format!("can never match: its terms on {key} contradict each other"), Effect::Ignored)
            }
            (_, Some((earlier, _)), _) => (format!("can never match: {earlier} takes all its nodes"), Effect::Ignored),
            (.., Some((earlier, labels))) => (format!("overlaps {earlier}, which wins for {labels}"), Effect::Applies),
            _ => continue,
        };
        let finding = Finding::new(layers.section, &rule.path, cause, effect).coded(Code::RuleOverlap);
        findings.push(if overlap.is_some() { finding.refused(Refusal::NodeStrategiesOverlap) } else { finding });
    }
    findings
}

/// Tries each rule's example labels on all rules. Maps a rule that matches second to the first match and the labels.
fn overlaps(rules: &[Rule]) -> BTreeMap<usize, (&Rule, String)> {
    let mut overlaps = BTreeMap::new();
    for labels in rules.iter().flat_map(|rule| examples(rule).take(MAX_EXAMPLES / rules.len())) {
        let matches = |selector: &Selector| selector.matches_with(|key| labels.get(key).copied());
        let mut matching = rules.iter().filter(|rule| rule.selector.as_ref().is_some_and(matches));
        let Some(winner) = matching.next() else { continue };
        for loser in matching {
            overlaps.entry(loser.index).or_insert_with(|| (winner, describe(&labels)));
        }
    }
    overlaps
}

fn describe(labels: &BTreeMap<&str, &str>) -> String {
    let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if pairs.is_empty() { "a node with no labels".into() } else { format!("a node with {}", excerpt(&pairs.join(","))) }
}

/// Label sets made of the values that the selector names. Its lists are stepped through side by side, not in every
/// combination, because a wider search would refuse ConfigMaps that koord-manager accepts.
fn examples(rule: &Rule) -> impl Iterator<Item = BTreeMap<&str, &str>> {
    let selector = &rule.written_selector;
    let terms = selector.match_expressions.iter().flatten();
    let lists: Vec<_> = terms.filter_map(|term| Some((term.key.as_str(), term.values.as_ref()?))).collect();
    let count = lists.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul);
    (0..count).map(move |step| {
        let fixed = selector.match_labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        fixed.chain(lists.iter().map(|(key, values)| (*key, values[step % values.len()].as_str()))).collect()
    })
}

/// A finding if several rules match this node.
pub fn conflict(section: Section, rules: &[Rule], name: &str, labels: &crate::Labels) -> Option<Finding> {
    let mut matching = rules.iter().filter(|rule| rule.matches(labels));
    let (first, second) = (matching.next()?, matching.next()?);
    let cause = format!("node {} matches both {first} and {second}", excerpt(name));
    Some(Finding::new(section, "", cause, Effect::Applies).coded(Code::RuleOverlap).refused(Refusal::ExistNodeConfict))
}

/// Findings for rules that have no name, or share one.
pub fn names(section: Section, rules: &[Rule]) -> Vec<Finding> {
    let mut seen = BTreeSet::new();
    let fault = |rule: &Rule| {
        let cause = match rule.name.as_str() {
            "" => "is missing".into(),
            name if !seen.insert(name.to_owned()) => format!("\"{}\" names an earlier rule too", excerpt(name)),
            _ => return None,
        };
        let path = format!("{}.name", rule.path);
        Some(
            Finding::new(section, &path, cause, Effect::Applies)
                .coded(Code::RuleName)
                .refused(Refusal::ConfigParamInvalid),
        )
    };
    rules.iter().filter_map(fault).collect()
}
