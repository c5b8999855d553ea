//! Admission reviews, sent straight to the webhook port on one connection, as the API server would.

use base64::prelude::{BASE64_STANDARD, Engine};
use headroom_harness::objects::With;
use headroom_harness::{Client, eventually, webhooks};
use headroom_model::names;
use serde_json::{Value, json};

use super::{milliseconds, percentile};
use crate::figures::{Results, Target};
use crate::fleet::{self, Fleet, policy};
use crate::session::Session;

const WARM_UP: usize = 500;
/// Enough for CPU time, which comes in hundredths of a second, to be good to a few percent.
const REVIEWS: usize = 10_000;
const PROFILES: usize = 200;

/// Mutations and validations by turns, of ordinary pods that a profile turns into batch pods.
pub fn reviews(session: &mut Session, out: &mut Results, phase: &str) {
    let client = webhook_client(session);
    let url = format!("https://127.0.0.1:{}", session.manager().launch.webhook_port);
    let requests = requests(session.fleet);
    let review = |number: usize| {
        let (path, body) = &requests[number % requests.len()];
        let mut reply = None;
        let time = milliseconds(|| {
            reply = Some(client.send("POST", &format!("{url}{path}"), &[("content-type", "application/json")], body));
        });
        let reply = reply.and_then(Result::ok).expect("the webhook answers");
        let response = &serde_json::from_str::<Value>(&reply.body).unwrap_or_default()["response"];
        let patched = response["patch"].is_string();
        assert!(response["allowed"] == true && patched == (*path == "/mutate-pod"), "{path} answered {}", reply.body);
        time
    };
    session.warm_server();
    (0..WARM_UP).for_each(|number| _ = review(number));
    let before = session.usage().cpu_seconds();
    let times = (0..REVIEWS).map(review).collect();
    let cpu = (session.usage().cpu_seconds() - before) * 1000.0 / REVIEWS as f64;
    out.add(phase, "CPU", cpu, "ms", Target::Fraction(5.0));
    out.add(phase, "99th percentile", percentile(times, 99), "ms", Target::Fraction(2.0));
}

pub fn many_profiles(session: &mut Session, out: &mut Results) {
    let window = session.window();
    for number in session.plane.list("ClusterColocationProfile").len()..PROFILES {
        session.plane.create(&policy::profile(&format!("extra-{number}")));
    }
    session.settle(window, |_| true);
    reviews(session, out, "Pod review under 200 profiles");
}

fn webhook_client(session: &Session) -> Client {
    eventually("the manager is ready", || session.manager().is_ready());
    let bundle = eventually("the manager publishes its CA", || {
        BASE64_STANDARD
            .decode(session.plane.get(webhooks::MUTATING)["webhooks"][0]["clientConfig"]["caBundle"].as_str()?)
            .ok()
    });
    Client::trusting(&String::from_utf8_lossy(&bundle))
}

fn requests(fleet: &Fleet) -> Vec<(&'static str, Vec<u8>)> {
    let pods = (0..fleet.pods()).filter(|&pod| fleet.workload_of(pod).class == "koord-prod").take(50);
    let pairs = pods.map(|pod| {
        let valid = fleet.pod(pod).with(json!({"spec": {"nodeName": null}, "status": null}));
        let plain = valid.clone().with(json!({
            "metadata": {"labels": {"tier": "batch", names::QOS_LABEL: null}},
            "spec": {"priorityClassName": null, "priority": 0, "schedulerName": "default-scheduler"},
        }));
        [("/mutate-pod", review_of(plain)), ("/validate-pod", review_of(valid))]
    });
    pairs.flatten().collect()
}

fn review_of(pod: Value) -> Vec<u8> {
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    let resource = json!({"group": "", "version": "v1", "resource": "pods"});
    let request = json!({
        "uid": pod["metadata"]["uid"], "name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"],
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "operation": "CREATE", "dryRun": false, "oldObject": null, "object": fleet::with_managed_fields(pod),
        "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller"},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string().into_bytes()
}
