//! The NodeMetric and NodeSLO controllers against a real API server.

use headroom_harness::{
    ControlPlane, Manager, eventually, eventually_eq, headroom,
    objects::{self, SLO_CONFIG, With},
};
use serde_json::{Value, json};

const SUPPRESS: &str = "/spec/resourceUsedThresholdWithBE/cpuSuppressThresholdPercent";
const INTERVAL: &str = "/spec/metricCollectPolicy/reportIntervalSeconds";

fn start(plane: &ControlPlane, keys: Value) -> Manager {
    plane.create(&objects::slo_config(keys));
    plane.create(&objects::node("n1", "8", "32Gi"));
    headroom!(plane).arg("--controllers=nodemetric,nodeslo").start()
}

fn tuned() -> Value {
    json!({
        "colocation-config": {"enable": true, "metricReportIntervalSeconds": 30},
        "resource-threshold-config": {"clusterStrategy": {"cpuSuppressThresholdPercent": 50}},
    })
}

fn read(plane: &ControlPlane, key: &str, pointer: &str) -> Value {
    plane.find(key).and_then(|object| object.pointer(pointer).cloned()).unwrap_or_default()
}

#[track_caller]
fn await_specs(plane: &ControlPlane, node: &str, suppress: i64, interval: i64) {
    eventually_eq("the NodeSLO", suppress, || read(plane, &format!("NodeSLO/{node}"), SUPPRESS));
    eventually_eq("the NodeMetric", interval, || read(plane, &format!("NodeMetric/{node}"), INTERVAL));
}

#[track_caller]
fn await_warning(plane: &ControlPlane, text: &str) {
    eventually(text, || plane.warnings().iter().any(|message| message.contains(text)));
}

#[test]
fn a_nodes_objects_are_created_repaired_and_removed_and_others_fields_survive() {
    let plane = ControlPlane::borrow();
    let manager = start(&plane, tuned());
    await_specs(&plane, "n1", 50, 30);

    let extensions = json!({"Object": {"vendor": {"on": true}}});
    let drift = json!({"cpuSuppressThresholdPercent": 1, "cpuSuppressMinPercent": 1});
    plane.patch("NodeSLO/n1", &json!({"spec": {"extensions": extensions, "resourceUsedThresholdWithBE": drift}}));
    plane.delete("NodeMetric/n1");
    await_specs(&plane, "n1", 50, 30);
    let spec = read(&plane, "NodeSLO/n1", "/spec");
    assert_eq!(spec["extensions"], extensions);
    assert_eq!(spec["resourceUsedThresholdWithBE"].get("cpuSuppressMinPercent"), None);

    let page = headroom_harness::Metrics(manager.page("/internal-metrics").unwrap().body);
    let succeeded = |name, reason| page.sum(name, &[("status", "succeeded"), ("reason", reason)]) >= Some(1.0);
    assert!(succeeded("slo_controller_nodeslo_spec_parse_count", "getResourceThresholdSpec"));
    assert!(succeeded("slo_controller_nodemetric_spec_parse_count", "getNodeMetricCollectPolicy"));
    assert!(succeeded("slo_controller_nodeslo_reconcile_count", "createNodeSLO"));

    plane.delete("Node/n1");
    eventually("both are removed", || plane.find("NodeSLO/n1").or(plane.find("NodeMetric/n1")).is_none());
}

#[test]
fn a_restart_rewrites_nothing_whether_the_keys_are_good_or_broken() {
    let plane = ControlPlane::borrow();
    let class = json!({"networkQOS": {"enable": true}, "blkioQOS": {"blocks": [{"name": "sda"}]}});
    let mut manager =
        start(&plane, tuned().with(json!({"resource-qos-config": {"clusterStrategy": {"beClass": class}}})));
    await_specs(&plane, "n1", 50, 30);

    let broken = json!({"colocation-config": "{", "resource-threshold-config": "{", "resource-qos-config": "{"});
    for (data, new_node, suppress, interval) in [(json!({}), "n2", 50, 30), (broken, "n3", 65, 60)] {
        manager.terminate();
        plane.patch(SLO_CONFIG, &json!({"data": data}));
        plane.create(&objects::node(new_node, "8", "32Gi"));
        plane.forget_requests();
        manager.restart();
        // Nodes are decided in order of name, so once the new one is served the others have been too.
        await_specs(&plane, new_node, suppress, interval);
        eventually_eq("the writes", vec!["create"; 2], || {
            plane.writes().into_iter().map(|w| w.verb).collect::<Vec<_>>()
        });
        await_specs(&plane, "n1", 50, 30);
    }
    await_warning(&plane, "stays as stored until it is fixed");
}

#[test]
fn mistakes_and_a_deleted_config_map_are_reported_and_change_nothing() {
    let plane = ControlPlane::borrow();
    let _manager = start(&plane, tuned());
    await_specs(&plane, "n1", 50, 30);

    let data =
        json!({"resource-threshold-config": "{", "cpu-burst-config": r#"{"clusterStrategy": {"polcy": "auto"}}"#});
    plane.patch(SLO_CONFIG, &json!({"data": data}));
    await_warning(&plane, "clusterStrategy.polcy: unknown field; did you mean policy?");
    await_warning(&plane, "keeps its last good value");
    plane.delete(SLO_CONFIG);
    await_warning(&plane, "was deleted");

    plane.create(&objects::node("n2", "8", "32Gi").annotation("node.koordinator.sh/network-bandwidth", "fast"));
    await_specs(&plane, "n2", 50, 30);
    await_specs(&plane, "n1", 50, 30);
    await_warning(&plane, "network-bandwidth: expected a quantity");
    plane.apply(
        &objects::node("n2", "8", "32Gi")
            .with(json!({"status": null}))
            .annotation("node.koordinator.sh/network-bandwidth", "40G"),
    );
    eventually_eq("the bandwidth", "40G", || read(&plane, "NodeSLO/n2", "/spec/systemStrategy/totalNetworkBandwidth"));
}
