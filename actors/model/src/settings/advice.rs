//! Settings that are valid one by one, and harmful by their size or together. Only `check` and `plan` report these.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Code, Effect, Finding, Rule, Section, Settings, Source, overlap::MAX_RULES, overrides, reader::join};
use crate::views::Node;

/// Each reclaim threshold, and the usage at which koordlet evicts for that resource.
const THRESHOLDS: [(&str, &str); 2] = [
    ("cpuReclaimThresholdPercent", "cpuEvictThresholdPercent"),
    ("memoryReclaimThresholdPercent", "memoryEvictThresholdPercent"),
];
/// Koordinator allows a threshold above 100 for deliberate overcommit. From here on, a typo is far more likely.
const IMPLAUSIBLE_PERCENT: i64 = 200;

impl Settings {
    /// Compares the keys for an example node of each rule, and for `nodes`.
    pub fn advice<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> Vec<Finding> {
        let colocation = self.layers(Section::Colocation);
        let mut findings = above_capacity("", &colocation.cluster_own);
        findings.extend(colocation.rules.iter().flat_map(|rule| above_capacity(&rule.path, &rule.own)));

        let example =
            |rule: &Rule| Some(Node { labels: rule.selector.as_ref()?.example().collect(), ..Node::default() });
        let rules =
            [Section::Colocation, Section::Threshold].into_iter().flat_map(|it| self.rules(it).iter().take(MAX_RULES));
        for node in [Node::default()].into_iter().chain(rules.filter_map(example)) {
            findings.extend(self.advice_across_keys(&node));
        }
        findings.extend(nodes.into_iter().flat_map(|node| self.advice_across_keys(node)));
        let mut seen = BTreeSet::new();
        findings.retain(|finding| seen.insert(finding.to_string()));
        findings
    }

    /// For the node's own labels and annotations.
    pub fn advice_for_node(&self, node: &Node) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (source, layer) in overrides::layers(Section::Colocation, node, &mut Vec::new()) {
            let (Source::Annotation(name) | Source::Label(name)) = source else { continue };
            let eviction = self.past_eviction(node).into_iter().filter(|it| layer.get(field_of(it)).is_some());
            let eviction = eviction.map(|it| Finding { path: field_of(&it).into(), ..it });
            findings.extend(
                above_capacity("", &layer).into_iter().chain(eviction).map(|it| Finding { key: name.into(), ..it }),
            );
        }
        findings
    }

    fn advice_across_keys(&self, node: &Node) -> Vec<Finding> {
        let node = Node {
            labels: node.labels.iter().filter(|(key, _)| !overrides::is_override(key)).collect(),
            ..Node::default()
        };
        [self.past_eviction(&node), self.inverted_bounds(&node)].concat()
    }

    fn past_eviction(&self, node: &Node) -> Vec<Finding> {
        let [lending, limits] = [Section::Colocation, Section::Threshold].map(|it| self.strategy(it, node).value);
        if !self.colocation(node).value.enabled || limits["enable"] != true {
            return Vec::new();
        }
        let check = |(reclaim, evict): (&str, &str)| {
            let (lent_up_to, evicts_at) = (lending[reclaim].as_i64()?, limits[evict].as_i64()?);
            let place = |section, field| {
                let rule = self.rule_for(section, &node.labels).filter(|rule| rule.own.get(field).is_some());
                join(rule.map_or("", |rule| &rule.path), field)
            };
            let cause = format!(
                "{lent_up_to} is above {} of {}, {evicts_at}, so koordlet evicts batch pods that use what is lent",
                place(Section::Threshold, evict),
                Section::Threshold
            );
            let finding =
                Finding::new(Section::Colocation, &place(Section::Colocation, reclaim), cause, Effect::Applies);
            (lent_up_to > evicts_at).then(|| finding.coded(Code::LendsPastEviction))
        };
        THRESHOLDS.into_iter().filter_map(check).collect()
    }

    /// A rule that sets only an upper bound inherits the cluster's lower one. The reader checks every other case.
    fn inverted_bounds(&self, node: &Node) -> Vec<Finding> {
        let Some(rule) = self.rule_for(Section::Threshold, &node.labels) else { return Vec::new() };
        let pairs = Section::Threshold.fields().iter().filter_map(|field| Some((field.name, field.below?)));
        let check = |(lower, upper): (&str, &str)| {
            let low =
                self.layers(Section::Threshold).cluster[lower].as_i64().filter(|_| rule.own.get(lower).is_none())?;
            let high = rule.own[upper].as_i64().filter(|high| *high <= low)?;
            let cause = format!("{high} is not above the cluster's {lower}, {low}, which the rule inherits");
            Some(Finding::new(Section::Threshold, &join(&rule.path, upper), cause, Effect::Applies).coded(Code::Bounds))
        };
        pairs.filter_map(check).collect()
    }
}

fn field_of(finding: &Finding) -> &str {
    finding.path.rsplit('.').next().unwrap_or_default()
}

fn above_capacity(path: &str, strategy: &Value) -> Vec<Finding> {
    let check = |(field, _): (&str, &str)| {
        let percent = strategy[field].as_i64().filter(|percent| *percent > 100)?;
        let cause = format!("{percent}% is more than the node has, so it would lend more than its capacity");
        let code = if percent >= IMPLAUSIBLE_PERCENT { Code::ImplausibleThreshold } else { Code::Overcommit };
        Some(Finding::new(Section::Colocation, &join(path, field), cause, Effect::Applies).coded(code))
    };
    THRESHOLDS.into_iter().filter_map(check).collect()
}
