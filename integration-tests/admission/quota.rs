//! The ElasticQuota webhooks, and the quota steps of the pod webhooks.

use std::thread;

use headroom_harness::{
    ApiError, ControlPlane, Launch, Manager, eventually, eventually_eq, headroom,
    objects::{self, With},
    webhooks, within,
};
use headroom_model::{
    names::QUOTA_NAME_LABEL,
    views::quota::{CHARGES_ANNOTATION, Figure, IS_PARENT_LABEL, PARENT_LABEL},
};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

const TEAM: &str = "ElasticQuota/default/team";
const POD_PATH: &str = "/validate-pod";
const QUOTA_PATH: &str = "/validate-scheduling-sigs-k8s-io-v1alpha1-elasticquota";
const REPLICAS: [&str; 2] = ["first", "second"];

fn quota(name: &str, min: usize, max: usize) -> Value {
    objects::quota("default", name, json!({"cpu": min}), json!({"cpu": max}))
}

fn pod(name: &str) -> Value {
    objects::pod("default", name, "", json!({"cpu": "1"})).label(QUOTA_NAME_LABEL, "team")
}

fn child_request() -> &'static str {
    Figure::ChildRequest.annotation().expect("it is stored in an annotation")
}

fn charging(plane: &ControlPlane) -> Launch {
    headroom!(plane).gate("EnableQuotaAdmission", true)
}

/// Two replicas with one CA. The label `replica` says which one validates an object like `probe` at `path`. The first
/// writes quota status.
fn two_replicas(plane: &ControlPlane, path: &str, probe: Value) -> [Manager; 2] {
    let launch = || charging(plane).gate("WebhookFramework", true).env("WEBHOOK_CERT_WRITER", "secret");
    let launches = [launch(), launch().arg("--controllers=nodemetric")];
    let [mutating, mut validating] = webhooks::configurations(launches[0].webhook_port);
    let entries = validating["webhooks"].as_array_mut().expect("it lists webhooks");
    let webhook = format!("{}.koordinator.sh", &path[1..]);
    let shared = entries.remove(entries.iter().position(|entry| entry["name"] == webhook).expect("one has that path"));
    entries.extend(REPLICAS.iter().zip(&launches).map(|(name, launch)| {
        shared.clone().with(json!({
            "name": format!("{name}.{webhook}"),
            "clientConfig": {"url": format!("https://127.0.0.1:{}{path}", launch.webhook_port)},
            "objectSelector": {"matchLabels": {"replica": name}},
        }))
    }));
    plane.apply(&mutating);
    plane.apply(&validating);

    let replicas = launches.map(Launch::start);
    for (name, replica) in REPLICAS.iter().zip(&replicas) {
        let answers = || plane.dry_run(&probe.clone().label("replica", name)).is_ok() && reviews(replica, path) > 0.0;
        eventually("the API server reaches the replica", answers);
    }
    replicas
}

fn reviews(manager: &Manager, path: &str) -> f64 {
    manager.metrics().sum("controller_runtime_webhook_requests_total", &[("webhook", path)]).unwrap_or(0.0)
}

/// Creates them all at once, and returns the refusals.
fn burst(plane: &ControlPlane, objects: impl Iterator<Item = Value>) -> Vec<ApiError> {
    thread::scope(|scope| {
        let creates: Vec<_> = objects.map(|object| scope.spawn(move || plane.try_create(&object))).collect();
        creates.into_iter().filter_map(|create| create.join().expect("no create panics").err()).collect()
    })
}

#[test]
fn a_burst_through_two_replicas_admits_exactly_the_pods_that_fit() {
    let (fitting, asking) = (45, 60);
    let plane = ControlPlane::borrow();
    plane.create(&quota("team", 0, fitting));
    let replicas = two_replicas(&plane, POD_PATH, pod("probe"));

    let pods = (0..asking).map(|index| pod(&format!("p{index}")).label("replica", REPLICAS[index % 2]));
    let refusals = burst(&plane, pods);
    for refusal in &refusals {
        assert!(refusal.message.contains("exceeded quota default/team, which is charged 45 of the 45"), "{refusal}");
    }
    assert_eq!((plane.list("Pod").len(), refusals.len()), (fitting, asking - fitting));
    assert!(replicas.iter().all(|replica| reviews(replica, POD_PATH) >= 30.0));
    eventually_eq("the pods are counted once, and their charges are gone", json!([r#"{"cpu":"45"}"#, null]), || {
        let annotations = &plane.get(TEAM)["metadata"]["annotations"];
        json!([annotations[child_request()], annotations[CHARGES_ANNOTATION]])
    });
}

#[test]
fn a_charge_whose_pod_never_appears_gives_its_room_back() {
    let plane = ControlPlane::borrow();
    plane.create(&quota("team", 0, 1));
    let _manager = charging(&plane).webhooks().start();
    let pods = json!({"default/lost": {"requests": {"cpu": "1"}, "expires": Timestamp::now() + 55.seconds()}});
    let charges = json!({"total": {"cpu": "1"}, "pods": pods}).to_string();
    plane
        .patch(TEAM, &json!({}).annotation(CHARGES_ANNOTATION, &charges).annotation(child_request(), r#"{"cpu":"1"}"#));

    // A dry run goes by the watch alone. A real create has a live read show that the other pod is missing.
    let is_full = |refusal: ApiError| refusal.message.contains("charged 1 of the 1");
    eventually("the charge counts", || plane.dry_run(&pod("next")).is_err_and(is_full));
    within(std::time::Duration::from_secs(40), "the charge is dropped before it expires", || {
        plane.try_create(&pod("next"))
    });
    assert!(is_full(plane.try_create(&pod("third")).unwrap_err()));
}

#[test]
fn of_quotas_created_at_once_through_two_replicas_only_those_that_fit_their_parent_are_stored() {
    let plane = ControlPlane::borrow();
    plane.create(&quota("org", 10, 100).label(IS_PARENT_LABEL, "true"));
    let _replicas = two_replicas(&plane, QUOTA_PATH, quota("probe", 0, 1));

    let child = |index: usize| {
        quota(&format!("q{index}"), 1, 9).label(PARENT_LABEL, "org").label("replica", REPLICAS[index % 2])
    };
    let refusals = burst(&plane, (0..20).map(child));
    for refusal in &refusals {
        assert!(refusal.message.contains("the mins under org would add up to 11"), "{refusal}");
    }
    assert_eq!((plane.list("ElasticQuota").len(), refusals.len()), (1 + 10, 10));
}

#[test]
fn a_pod_cannot_be_resized_in_place_past_its_quota() {
    let plane = ControlPlane::borrow();
    plane.create(&quota("team", 0, 2));
    let _manager = charging(&plane).webhooks().start();
    plane.create(&pod("web"));
    let resize = |cores: &str| {
        let resources = json!({"requests": {"cpu": cores}, "limits": {"cpu": cores}});
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}}).to_string();
        plane.try_kubectl(&["patch", "pod", "web", "--subresource=resize", "--patch", &patch])
    };
    assert!(resize("3").unwrap_err().contains("exceeded quota default/team"));
    resize("2").unwrap();
}
