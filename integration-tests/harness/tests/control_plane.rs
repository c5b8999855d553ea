//! The harness keeps its own promises.

use headroom_harness::objects::{self, With};
use headroom_harness::{Api, ControlPlane};
use headroom_model::kind;
use serde_json::json;

#[test]
fn a_wipe_leaves_nothing_of_the_last_test() {
    let plane = ControlPlane::borrow();
    plane.create(
        &objects::pod("team", "web", "n1", json!({"cpu": "1"})).with(json!({"metadata": {"finalizers": ["a/b"]}})),
    );
    plane.create(&objects::report("n1", "1", "1Gi"));
    plane.apply(&objects::namespace("default").label("a", "b"));
    assert_eq!(plane.get("Pod/team/web")["status"]["phase"], "Running");
    assert_eq!(plane.get("NodeMetric/n1")["status"]["nodeMetric"]["nodeUsage"]["resources"]["cpu"], "1");

    plane.wipe();
    for key in ["Pod/team/web", "NodeMetric/n1", "Namespace/team"] {
        assert_eq!(plane.find(key), None, "{key}");
    }
    assert_eq!(plane.get("Namespace/default")["metadata"]["labels"].get("a"), None);
    plane.create(&objects::pod("team", "web", "", json!({})));
}

#[test]
fn only_managers_and_service_accounts_are_audited() {
    let plane = ControlPlane::borrow();
    plane.create(&objects::node("n1", "1", "1Gi"));
    plane.kubectl(&["create", "serviceaccount", "nobody"]);
    let user = |token: &str| Api::new(plane.url(), plane.ca_pem(), token);
    user(plane.manager_token()).patch("Node/n1", &json!({"status": {"capacity": {"cpu": "2"}}}));
    let refusal = user(&plane.token("default", "nobody")).try_delete("Node/n1").unwrap_err();
    assert!(refusal.message.contains("forbidden"), "{refusal}");
    headroom_harness::eventually_eq("the writes", ["patch nodes/status n1 200", "delete nodes n1 403"], || {
        plane.writes().iter().map(ToString::to_string).collect::<Vec<_>>()
    });
}

#[test]
fn a_restarted_server_keeps_its_objects_and_can_gain_a_crd() {
    let plane = ControlPlane::start_without(&[kind::DEVICE]);
    plane.create(&objects::node("n1", "1", "1Gi"));
    plane.stop_apiserver();
    assert_eq!(plane.try_get("Node/n1").unwrap_err().code, 0);
    plane.start_apiserver();
    assert!(plane.find("Node/n1").is_some());
    assert_eq!(plane.try_list("Device").unwrap_err().code, 404);
    plane.install_crds(&[kind::DEVICE]);
    assert_eq!(plane.try_list("Device"), Ok(vec![]));
}
