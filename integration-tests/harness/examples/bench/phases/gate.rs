//! The quota's scheduling gate by itself, with no scheduler: one team's pods behind another's backlog.

use std::collections::BTreeMap;

use headroom_harness::objects::{self, With};
use headroom_harness::{NAMESPACE, Request, free_port, key_of, webhooks};
use headroom_model::names;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::commands::has_commands;
use super::{paced, percentile};
use crate::figures::Results;
use crate::figures::Target::{AtMost, Unset};
use crate::session::{Cost, Qps, Session};
use crate::store::in_parallel;

const PROBES_PER_SECOND: usize = 10;
const PROBE_SECONDS: usize = 20;
/// Only pods with this label go through the webhooks.
const REVIEWED: &str = "reviewed";

/// Each pod asks for a millicore, so that the fleet's own pods leave room for all.
pub fn pod(quota: &str, number: usize) -> Value {
    let pod = objects::pod(NAMESPACE, &format!("{quota}-{number}"), "", json!({"cpu": "1m"}));
    pod.label(names::QUOTA_NAME_LABEL, quota).label(REVIEWED, "yes")
}

pub fn add_quota(session: &Session, name: &str, pods: usize) {
    let size = json!({"cpu": format!("{pods}m")});
    session.plane.create(&objects::quota(NAMESPACE, name, size.clone(), size));
}

/// Sends the pods that [`pod`] makes through the webhooks, at the port that it returns. The manager must be stopped.
pub fn review_pods(session: &Session, with_gate: bool) -> String {
    // They are made anew, since a manager restores the entries that it first saw.
    let port = free_port();
    for mut configuration in webhooks::configurations(port) {
        for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
            webhook["objectSelector"] = json!({"matchLabels": {REVIEWED: "yes"}});
            if with_gate && webhook["name"] == "validate-pod.koordinator.sh" {
                webhook["matchConditions"] = webhooks::except_gate_removals_by("manager");
            }
        }
        session.plane.delete(&key_of(&configuration));
        session.plane.create(&configuration);
    }
    port.to_string()
}

pub fn wait_until_gating(session: &Session, quota: &str) {
    headroom_harness::eventually("pods are gated", || {
        let pod = session.plane.dry_run(&pod(quota, 0)).map_err(|error| error.message)?;
        pod["spec"]["schedulingGates"].is_array().ok_or("it has no gate".to_owned())
    });
}

/// Restarts the manager with the gate on. Returns its resident MiB with the gate off.
fn turn_on(session: &mut Session, quota: &str) -> f64 {
    session.start_ready(Qps::Default, |launch| launch);
    let without = session.usage().resident_mib();
    session.stop();
    let port = review_pods(session, true);
    session.start_ready(Qps::Default, |launch| launch.gate("QuotaSchedulingGate", true).env("WEBHOOK_PORT", port));
    wait_until_gating(session, quota);
    without
}

/// When each of a quota's pods was last written, which for one that fits is the removal of its gate.
fn ungated<'a>(requests: &'a [Request], quota: &str) -> BTreeMap<&'a str, Timestamp> {
    let is_ours =
        |it: &&Request| it.verb == "patch" && it.resource == "pods" && it.code < 300 && it.name.starts_with(quota);
    requests.iter().filter(is_ours).map(|request| (request.name.as_str(), request.finished)).collect()
}

fn settle_ungated(session: &mut Session, window: crate::session::Window, quota: &str, count: usize) -> Cost {
    let cost = session.settle(window, |requests| ungated(requests, quota).len() >= count);
    for number in [0, count - 1] {
        let gates = &session.plane.get(&format!("Pod/{NAMESPACE}/{quota}-{number}"))["spec"]["schedulingGates"];
        assert!(gates.is_null(), "{quota}-{number} is still gated");
    }
    cost
}

/// `count` pods wait in a full quota while another team's pods arrive.
pub fn backlog(session: &mut Session, out: &mut Results, count: usize) {
    if !has_commands(session) {
        return;
    }
    let (probes, phase) = (PROBES_PER_SECOND * PROBE_SECONDS, &format!("A backlog of {count} gated pods"));
    add_quota(session, "full", 1);
    add_quota(session, "other", probes);
    let without = turn_on(session, "full");
    let window = session.window();
    in_parallel(count + 1, |number| drop(session.plane.create(&pod("full", number))));
    let filling = session.settle(window, |_| true);
    out.add(
        phase,
        "writes to them",
        filling.writes.iter().filter(|it| it.resource == "pods").count() as f64,
        "",
        Unset,
    );
    out.add(
        phase,
        "memory beyond that without the gate",
        session.usage().resident_mib() - without,
        "MiB",
        AtMost(25.0),
    );

    let window = session.window();
    let created = paced(PROBES_PER_SECOND, PROBE_SECONDS, |number| {
        session.plane.create(&pod("other", number));
        Timestamp::now()
    });
    let cost = settle_ungated(session, window, "other", probes);
    let ungated = ungated(&cost.writes, "other");
    let wait = |(number, created)| ungated[&*format!("other-{number}")].duration_since(created).as_secs_f64() * 1000.0;
    let waits = created.into_iter().enumerate().map(wait).collect();
    out.add(phase, "another team's pod is ungated, 99th percentile", percentile(waits, 99), "ms", AtMost(100.0));
    out.add(phase, "CPU for those 200 pods", cost.cpu_seconds, "s", Unset);
}
