//! The binary's webhooks and profile controller behind a real API server.

use std::time::{Duration, Instant};

use headroom_harness::{Client, ControlPlane, Metrics, NAMESPACE, eventually, eventually_eq, headroom, objects};
use headroom_model::kind;
use serde_json::{Value, json};

fn profile(spec: Value) -> Value {
    let mut profile = objects::object(kind::COLOCATION_PROFILE, "", "batch");
    profile["metadata"]["labels"] = json!({"config.koordinator.sh/controller-managed": "true"});
    profile["spec"] = spec;
    profile
}

fn pod() -> Value {
    objects::pod("default", "p", "", objects::amounts("1", "1Gi"))
}

fn label_given(plane: &ControlPlane) -> Value {
    plane.dry_run(&pod()).unwrap()["metadata"]["labels"]["hit"].take()
}

#[test]
fn a_standby_rewrites_and_refuses_pods_and_serves_five_seconds_past_sigterm() {
    let plane = ControlPlane::borrow();
    let mut lease = objects::object(kind::LEASE, NAMESPACE, "koordinator-manager");
    lease["spec"] = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    plane.create(&lease);
    plane.create(&objects::priority_class("koord-batch", 5000));
    plane.create(&profile(json!({"qosClass": "BE", "priorityClassName": "koord-batch", "labels": {"hit": "yes"}})));
    let mut manager = headroom!(&plane).arg("--controllers=").leader_election().webhooks().start();

    // Larger than the HTTP/2 window, and than what a review may hold by itself.
    let mut large = pod();
    large["metadata"]["annotations"] = json!({"filler": "x".repeat(200_000)});
    let requests = plane.create(&large)["spec"]["containers"][0]["resources"]["requests"].take();
    assert_eq!(requests, json!({"kubernetes.io/batch-cpu": "1k", "kubernetes.io/batch-memory": "1Gi"}));
    let relabel = json!({"metadata": {"labels": {"koordinator.sh/qosClass": "LS"}}});
    let refusal = plane.try_patch("Pod/default/p", &relabel).unwrap_err().to_string();
    assert!(
        refusal.contains(r#"Pod default/p: metadata.labels[koordinator.sh/qosClass] is "LS": it cannot"#),
        "{refusal}"
    );
    let step = [
        ("webhook_type", "validate"),
        ("operation", "UPDATE"),
        ("plugin_name", "ClusterColocationProfile"),
        ("status", "rejected"),
    ];
    let internal = Metrics(manager.page("/internal-metrics").unwrap().body);
    assert_eq!(internal.sum("koord_manager_webhook_webhook_duration_milliseconds_count", &step), Some(1.0));
    plane.delete("Pod/default/p");

    let signalled = Instant::now();
    manager.signal("TERM");
    eventually("it goes unready", || !manager.is_ready());
    assert_eq!(label_given(&plane), "yes");
    assert!(manager.wait_for_exit().success());
    assert!(signalled.elapsed() >= Duration::from_secs(5));
}

#[test]
fn pods_are_admitted_while_the_crds_are_missing_and_profiles_apply_once_theirs_appears() {
    let plane = ControlPlane::start_without(&[kind::COLOCATION_PROFILE, kind::QUOTA, kind::QUOTA_PROFILE]);
    let _manager = headroom!(&plane).arg("--controllers=").webhooks().start();
    assert_eq!(label_given(&plane), Value::Null);
    plane.install_crds(&[kind::COLOCATION_PROFILE]);
    plane.create(&profile(json!({"labels": {"hit": "yes"}})));
    eventually_eq("the profile applies", "yes", || label_given(&plane));
}

#[test]
fn the_controller_patches_a_waiting_pod_once_across_a_restart() {
    let plane = ControlPlane::borrow();
    let mut waiting = pod();
    waiting["metadata"]["labels"] = json!({"app": "x"});
    plane.create(&waiting);
    let spec =
        json!({"selector": {}, "labelSuffixes": {"app": "-batch"}, "patch": {"spec": {"activeDeadlineSeconds": 60}}});
    plane.create(&profile(spec));
    let mut manager =
        headroom!(&plane).arg("--controllers=colocationprofile").gate("ColocationProfileController", true).start();
    let app_of = |key| plane.get(key)["metadata"]["labels"]["app"].take();
    eventually_eq("the pod has its suffix", "x-batch", || app_of("Pod/default/p"));
    assert_eq!(plane.get("Pod/default/p")["spec"]["activeDeadlineSeconds"], 60);

    plane.forget_requests();
    manager.restart();
    waiting["metadata"]["name"] = json!("later");
    plane.create(&waiting);
    eventually_eq("a later pod has its suffix", "x-batch", || app_of("Pod/default/later"));
    assert_eq!(app_of("Pod/default/p"), "x-batch");
    eventually_eq("only the later pod was written", 1, || plane.writes().len());
}

#[test]
fn a_pod_with_five_thousand_variables_can_lose_its_finalizer() {
    let plane = ControlPlane::borrow();
    let mut large = pod();
    large["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let variable =
        |index| json!({"name": format!("V{index}"), "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    large["spec"]["containers"][0]["env"] = (0..5000).map(variable).collect();
    plane.create(&large);
    let _manager = headroom!(&plane).arg("--controllers=").webhooks().start();
    plane.delete("Pod/default/p");
    plane.patch("Pod/default/p", &json!({"metadata": {"finalizers": null}}));
    assert_eq!(plane.find("Pod/default/p"), None);
}

#[test]
fn after_sigterm_each_reply_closes_its_connection_so_that_none_is_cut_under_a_review() {
    let plane = ControlPlane::borrow();
    let manager = headroom!(&plane).arg("--controllers=").webhooks().start();
    let client = Client::trusting(&std::fs::read_to_string(manager.launch.cert_dir.join("ca-cert.pem")).unwrap());
    let url = format!("https://127.0.0.1:{}/mutate-pod", manager.launch.webhook_port);
    let closes = || client.send("POST", &url, &[], b"{}").unwrap().closes;
    assert!(!closes());
    manager.signal("TERM");
    eventually("replies close their connections", closes);
    assert_eq!(label_given(&plane), Value::Null, "reviews are still answered");
}
