//! The spec that a node's NodeMetric should have: how koordlet collects and reports.

use headroom_model::{
    Options,
    settings::{
        ForNode, Section, Settings, Validity,
        field::{self, Field},
        schema::{COLLECT_POLICY, COLOCATION},
    },
    views::{Node, NodeMetric},
};
use headroom_runtime::Child;
use serde_json::{Value, json};

use crate::{Controller, Decision};

static CONTROLLER: Controller<NodeMetric> = Controller {
    name: "nodemetric",
    spec: |metric| &metric.spec,
    decide,
    shares_lists: false,
    owned: |rebase| rebase.keep(&["spec"]),
};

pub fn controller(options: &Options) -> Vec<Child> {
    vec![CONTROLLER.child(options)]
}

const POLICY: &str = "metricCollectPolicy";

/// `stored` is null for a node that has no NodeMetric yet.
///
/// `enable` is read after the node's overrides are merged in. Lending also needs it on cluster-wide; this does not.
pub fn decide(settings: &Settings, node: &Node, stored: &Value) -> Decision {
    let ForNode { value, validity, .. } = settings.strategy(Section::Colocation, node);
    let in_force = value["enable"] == true && field::all(COLOCATION, &value, Field::is_usable);
    let keeps_stored = validity == Validity::Unknown || in_force && !field::all(COLOCATION, &value, Field::is_storable);
    let configured = in_force && !keeps_stored;
    // The node-resource controller reports the faults of the node's own colocation settings.
    let decided =
        |spec| Decision { spec, problems: Vec::new(), parts: vec![("getNodeMetricCollectPolicy", configured)] };
    if keeps_stored && stored.get(POLICY).is_some() {
        return decided(stored.clone());
    }
    let strategy = if configured { &*value } else { &field::defaults(COLOCATION) };
    let policy = json!({
        "aggregateDurationSeconds": strategy["metricAggregateDurationSeconds"],
        "reportIntervalSeconds": strategy["metricReportIntervalSeconds"],
        "nodeAggregatePolicy": strategy["metricAggregatePolicy"],
        "nodeMemoryCollectPolicy": strategy["metricMemoryCollectPolicy"],
    });
    let mut spec = stored.as_object().cloned().unwrap_or_default();
    spec.insert(POLICY.into(), field::as_stored(COLLECT_POLICY, &policy, &stored[POLICY]));
    decided(spec.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(colocation: Value, node: &Node, stored: &Value) -> Value {
        decide(&Settings::parse(&[("colocation-config".into(), colocation.to_string())].into()), node, stored).spec
    }

    fn interval(colocation: Value, node: &Node, stored: &Value) -> Value {
        spec(colocation, node, stored)[POLICY]["reportIntervalSeconds"].clone()
    }

    fn annotated(strategy: Value) -> Node {
        let annotations = [("node.koordinator.sh/colocation-strategy", strategy.to_string())];
        Node { annotations: annotations.into_iter().collect(), ..Node::default() }
    }

    #[test]
    fn the_policy_follows_the_settings_with_durations_as_go_prints_them() {
        let given = json!({"enable": true, "metricAggregatePolicy": {"durations": ["90s", "1h"]}});
        let expected = json!({
            "aggregateDurationSeconds": 300, "reportIntervalSeconds": 60,
            "nodeAggregatePolicy": {"durations": ["1m30s", "1h0m0s"]},
            "nodeMemoryCollectPolicy": "usageWithoutPageCache",
        });
        assert_eq!(spec(given, &Node::default(), &Value::Null), json!({POLICY: expected}));
    }

    #[test]
    fn only_a_node_whose_merged_strategy_is_enabled_and_valid_departs_from_the_defaults() {
        let cluster_off = || json!({"metricReportIntervalSeconds": 30});
        for (own, seconds) in [
            (json!({}), 60),
            (json!({"enable": true}), 30),
            (json!({"enable": true, "metricAggregateDurationSeconds": 0}), 60),
        ] {
            assert_eq!(interval(cluster_off(), &annotated(own), &Value::Null), seconds);
        }
    }

    #[test]
    fn settings_that_cannot_be_followed_leave_the_spec_as_stored_and_give_a_new_node_the_defaults() {
        let node = Node::default();
        let stored = spec(json!({"enable": true, "metricReportIntervalSeconds": 30}), &node, &Value::Null);
        let refused = json!({"enable": true, "metricReportIntervalSeconds": 5, "metricMemoryCollectPolicy": "rss"});
        for given in [json!([]), refused] {
            assert_eq!(spec(given.clone(), &node, &stored), stored);
            assert_eq!(interval(given, &node, &Value::Null), 60);
        }
    }

    #[test]
    fn fields_of_others_survive() {
        let mut stored = spec(json!({}), &Node::default(), &Value::Null);
        stored["future"] = json!(1);
        stored[POLICY]["future"] = json!(2);
        assert_eq!(spec(json!({}), &Node::default(), &stored), stored);
    }
}
