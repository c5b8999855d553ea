//! The scheduler extender's calls by themselves, on one connection, as kube-scheduler sends them.

use headroom_harness::objects::{self, With};
use headroom_harness::{Client, free_port};
use serde_json::{Value, json};

use super::commands::has_commands;
use crate::figures::{Results, Target::AtMost, Target::Unset};
use crate::fleet::{self, node_name};
use crate::session::{Qps, Session};

/// The fleet's reports are as old as its store, and scoring an expired one would cost nothing.
pub const REPORT_LIFETIME_SECONDS: i32 = i32::MAX;
const NODES_OFFERED: usize = 500;
/// Enough for CPU time, which comes in hundredths of a second, to be good to a few percent.
const CALLS: usize = 4000;

/// Stores the extender's settings, and returns an address for it.
pub fn prepare(session: &Session) -> String {
    let args = json!({"nodeMetricExpirationSeconds": REPORT_LIFETIME_SECONDS}).to_string();
    session.plane.patch(objects::SLO_CONFIG, &json!({"data": {"load-aware-config": args}}));
    format!("127.0.0.1:{}", free_port())
}

pub fn extender(session: &mut Session, out: &mut Results) {
    if !has_commands(session) {
        return;
    }
    let address = prepare(session);
    session.start_ready(Qps::Default, |launch| launch);
    let without = session.usage().resident_mib();
    session.start_ready(Qps::Default, |launch| launch.arg(format!("--extender-addr={address}")));
    calls(session, out, &address);
    out.add("The extender", "added memory", session.usage().resident_mib() - without, "MiB", Unset);
}

fn calls(session: &Session, out: &mut Results, address: &str) {
    let names: Vec<_> = (0..session.fleet.nodes.min(NODES_OFFERED)).map(node_name).collect();
    let pod =
        session.fleet.pod(0).with(json!({"metadata": {"name": "new"}, "spec": {"nodeName": null}, "status": null}));
    let (client, body) =
        (Client::keeping_alive(), json!({"Pod": fleet::with_managed_fields(pod), "NodeNames": names}).to_string());
    let call =
        |verb| client.send("POST", &format!("http://{address}/{verb}"), &[], body.as_bytes()).expect("it answers");
    let [passed, scores] =
        ["filter", "prioritize"].map(|verb| serde_json::from_str::<Value>(&call(verb).body).unwrap_or_default());
    assert!(passed["NodeNames"][0].is_string(), "no node passes: {passed}");
    assert!(scores.as_array().into_iter().flatten().any(|node| node["Score"] != 0), "no node scores: {scores}");

    let before = session.usage().cpu_seconds();
    (0..CALLS).for_each(|_| assert_eq!([call("filter").code, call("prioritize").code], [200, 200]));
    let cpu = (session.usage().cpu_seconds() - before) * 1000.0 / CALLS as f64;
    out.add(&format!("Filter and prioritize, {} nodes", names.len()), "CPU", cpu, "ms", AtMost(0.5));
}
