//! The spec that a node's NodeSLO should have.

use headroom_model::{
    Options,
    settings::{
        ForNode, Section, Settings, Validity,
        field::{self, Field},
    },
    views::{Node, node_slo::NodeSlo},
};
use headroom_runtime::Child;
use serde_json::{Map, Value};

use crate::{Controller, Decision};

static CONTROLLER: Controller<NodeSlo> = Controller {
    name: "nodeslo",
    spec: |slo| &slo.spec,
    decide,
    shares_lists: true,
    owned: |rebase| PARTS.iter().for_each(|part| rebase.keep(&["spec", part.field])),
};

pub fn controller(options: &Options) -> Vec<Child> {
    vec![CONTROLLER.child(options)]
}

/// A field of the spec, and the ConfigMap key that configures it.
struct Part {
    field: &'static str,
    section: Section,
    /// Its `reason` label in the `spec_parse` metric.
    reason: &'static str,
}

const PARTS: [Part; 5] = [
    Part { field: "resourceUsedThresholdWithBE", section: Section::Threshold, reason: "getResourceThresholdSpec" },
    Part { field: "resourceQOSStrategy", section: Section::Qos, reason: "getResourceQOSSpec" },
    Part { field: "cpuBurstStrategy", section: Section::CpuBurst, reason: "getCPUBurstConfigSpec" },
    Part { field: "systemStrategy", section: Section::System, reason: "getSystemConfigSpec" },
    Part { field: "hostApplications", section: Section::HostApplication, reason: "getHostApplicationConfig" },
];

/// `stored` is null for a node that has no NodeSLO yet.
pub fn decide(settings: &Settings, node: &Node, stored: &Value) -> Decision {
    let mut spec: Map<_, _> = stored.as_object().cloned().unwrap_or_default();
    let mut decision = Decision::default();
    for Part { field: name, section, reason } in PARTS {
        let ForNode { value, validity, problems } = settings.strategy(section, node);
        // One value that the CRD rejects would fail the whole write, and so block the other ConfigMap keys too.
        let storable = field::all(section.fields(), &value, Field::is_storable);
        let keeps_stored = validity == Validity::Unknown || !storable;
        decision.parts.push((reason, !keeps_stored && problems.is_empty()));
        decision.problems.extend(problems);
        if keeps_stored && spec.contains_key(name) {
            continue;
        }
        let strategy = if storable { &*value } else { &field::defaults(section.fields()) };
        let before = spec.remove(name).unwrap_or_default();
        spec.extend(part(section, strategy, before).map(|part| (name.to_owned(), part)));
    }
    Decision { spec: spec.into(), ..decision }
}

fn part(section: Section, strategy: &Value, stored: Value) -> Option<Value> {
    if section != Section::HostApplication {
        return Some(field::as_stored(section.fields(), strategy, &stored));
    }
    // The spec holds the bare list, while the ConfigMap key wraps it in an object.
    let stored = Value::from_iter([("applications", stored)]);
    field::as_stored(section.fields(), strategy, &stored).get_mut("applications").map(Value::take)
}

#[cfg(test)]
mod tests {
    use headroom_model::View;
    use serde_json::json;

    use super::*;

    const BANDWIDTH: &str = "node.koordinator.sh/network-bandwidth";

    fn settings(keys: Value) -> Settings {
        Settings::parse(&keys.as_object().unwrap().iter().map(|(key, v)| (key.clone(), v.to_string())).collect())
    }

    /// A cluster strategy, and one rule that matches [`node`].
    fn layered(cluster: Value, mut rule: Value) -> Value {
        rule["nodeSelector"] = json!({"matchLabels": {"pool": "a"}});
        json!({"clusterStrategy": cluster, "nodeStrategies": [rule]})
    }

    fn node() -> Node {
        Node { labels: [("pool", "a")].into_iter().collect(), ..Node::default() }
    }

    fn fresh(keys: Value) -> Value {
        decide(&settings(keys), &node(), &Value::Null).spec
    }

    fn failed(decision: &Decision) -> Vec<&'static str> {
        decision.parts.iter().filter(|(_, followed)| !followed).map(|(reason, _)| *reason).collect()
    }

    fn blocks(blocks: Value) -> Value {
        json!({"beClass": {"blkioQOS": {"blocks": blocks}}})
    }

    #[test]
    fn with_no_settings_a_node_gets_the_defaults() {
        let expected = json!({
            "resourceUsedThresholdWithBE": {
                "enable": false, "cpuSuppressThresholdPercent": 65, "cpuSuppressPolicy": "cpuset",
                "memoryEvictThresholdPercent": 70, "cpuEvictPolicy": "evictByRealLimit",
            },
            "resourceQOSStrategy": {},
            "cpuBurstStrategy": {
                "policy": "none", "cpuBurstPercent": 1000, "cfsQuotaBurstPercent": 300,
                "cfsQuotaBurstPeriodSeconds": -1, "sharePoolThresholdPercent": 50,
            },
            "systemStrategy": {"totalNetworkBandwidth": "0"},
        });
        assert_eq!(fresh(json!({})), expected);
    }

    #[test]
    fn the_page_cache_fields_of_newer_releases_reach_the_spec() {
        let memory = json!({
            "pageCacheEnable": true, "pageCacheLimitPercent": 50, "pageCacheLimitSize": 4096, "pageCacheReclaimSync": false,
        });
        let spec = fresh(json!({
            "system-config": {"clusterStrategy": {"pageCacheLimitEnabled": 1}},
            "resource-qos-config": {"clusterStrategy": {"beClass": {"memoryQOS": memory}}},
        }));
        assert_eq!(spec["systemStrategy"]["pageCacheLimitEnabled"], 1);
        assert_eq!(spec["resourceQOSStrategy"]["beClass"]["memoryQOS"], memory);
    }

    #[test]
    fn a_system_rule_inherits_the_clusters_bandwidth() {
        let cluster = json!({"totalNetworkBandwidth": "10000M", "schedFeatures": {"A": true, "B": true}});
        let spec = fresh(json!({"system-config": layered(cluster, json!({"schedFeatures": {"B": false}}))}));
        let expected = json!({"totalNetworkBandwidth": "10G", "schedFeatures": {"A": true, "B": false}});
        assert_eq!(spec["systemStrategy"], expected);
    }

    #[test]
    fn a_bandwidth_annotation_wins_and_a_bad_one_is_reported_and_wipes_nothing() {
        let cluster = json!({"totalNetworkBandwidth": "1G", "minFreeKbytesFactor": 50});
        let settings = settings(json!({"system-config": {"clusterStrategy": cluster}}));
        let annotated = |text| Node { annotations: [(BANDWIDTH, text)].into_iter().collect(), ..node() };
        let [good, bad] = ["40G", "fast"].map(|text| decide(&settings, &annotated(text), &Value::Null));
        assert_eq!(good.spec["systemStrategy"]["totalNetworkBandwidth"], "40G");
        assert_eq!((&bad.spec["systemStrategy"], bad.problems[0].key.as_str()), (&cluster, BANDWIDTH));
        assert_eq!((failed(&good), failed(&bad)), (vec![], vec!["getSystemConfigSpec"]));
    }

    #[test]
    fn a_rules_list_replaces_the_clusters() {
        let cluster = blocks(json!([{"name": "sda", "ioCfg": {"readBPS": 1000}}, {"name": "sdc"}]));
        let spec = fresh(json!({"resource-qos-config": layered(cluster, blocks(json!([{"name": "sdb"}])))}));
        assert_eq!(spec["resourceQOSStrategy"], blocks(json!([{"name": "sdb", "ioCfg": {}}])));
    }

    #[test]
    fn a_rule_with_no_applications_clears_the_clusters() {
        let rule = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "applications": []});
        let given = json!({"applications": [{"name": "nginx"}], "nodeConfigs": [rule]});
        let settings = settings(json!({"host-application-config": given}));
        let stored = decide(&settings, &Node::default(), &Value::Null).spec;
        assert_eq!(stored["hostApplications"], json!([{"name": "nginx"}]));
        assert_eq!(decide(&settings, &node(), &stored).spec.get("hostApplications"), None);
    }

    #[test]
    fn the_servers_defaults_are_part_of_what_is_wanted_but_are_not_inherited_over_a_value() {
        let network = |fields| json!({"lsClass": {"networkQOS": fields}});
        let given = layered(network(json!({"egressLimit": "50M"})), network(json!({"enable": true})));
        let expected = json!({
            "enable": true, "ingressRequest": 0, "ingressLimit": 100, "egressRequest": 0, "egressLimit": "50M",
        });
        assert_eq!(fresh(json!({"resource-qos-config": given}))["resourceQOSStrategy"], network(expected));
    }

    #[test]
    fn fields_of_others_survive_at_any_depth_while_ours_are_repaired() {
        let settings = settings(json!({"host-application-config": {"applications": [{"name": "nginx"}]}}));
        let mut expected = decide(&settings, &node(), &Value::Null).spec;
        expected["extensions"] = json!({"Object": {"vendor": {"on": true}}});
        expected["futureStrategy"] = json!({"a": 1});
        expected["cpuBurstStrategy"]["futurePercent"] = json!(5);
        expected["hostApplications"][0]["future"] = json!("x");
        let mut stored = expected.clone();
        stored["cpuBurstStrategy"]["policy"] = json!("auto");
        stored["systemStrategy"]["minFreeKbytesFactor"] = json!(1);
        assert_eq!(decide(&settings, &node(), &stored).spec, expected);
    }

    #[test]
    fn a_key_that_cannot_be_followed_leaves_its_part_as_stored_and_the_others_apply() {
        let threshold = |percent: Value| json!({"clusterStrategy": {"cpuSuppressThresholdPercent": percent}});
        let stored = fresh(json!({"resource-threshold-config": threshold(json!(50))}));
        // Broken since start-up, and then readable but past the CRD's limit.
        for percent in [json!("fifty"), json!(101)] {
            let burst = json!({"clusterStrategy": {"policy": "auto"}});
            let keys = json!({"resource-threshold-config": threshold(percent), "cpu-burst-config": burst});
            let kept = decide(&settings(keys.clone()), &node(), &stored);
            assert_eq!(kept.spec["resourceUsedThresholdWithBE"], stored["resourceUsedThresholdWithBE"]);
            assert_eq!(
                (&kept.spec["cpuBurstStrategy"]["policy"], failed(&kept)),
                (&json!("auto"), vec!["getResourceThresholdSpec"])
            );
            assert_eq!(fresh(keys)["resourceUsedThresholdWithBE"]["cpuSuppressThresholdPercent"], 65);
        }
    }

    #[test]
    fn a_new_node_gets_the_last_good_value_of_a_broken_key() {
        let good = settings(json!({"cpu-burst-config": {"clusterStrategy": {"policy": "auto"}}}));
        let broken = settings(json!({"cpu-burst-config": []})).inherit_from(&good);
        assert_eq!(decide(&broken, &node(), &Value::Null).spec["cpuBurstStrategy"]["policy"], "auto");
    }
}
