//! The scheduler extender: its calls by themselves, and a burst through the gate and a real kube-scheduler.

use std::process::Command;

use headroom_harness::objects::{self, With};
use headroom_harness::{Client, NAMESPACE, Request, free_port, run, within};
use headroom_model::views::placement::SCHEDULER_NAME;
use serde_json::{Value, json};

use super::commands::has_commands;
use super::gate;
use crate::figures::{Results, Target::AtMost, Target::Unset};
use crate::fleet::{self, node_name};
use crate::session::{LONGEST_WAIT, Session};
use crate::store::in_parallel;

const NODES_OFFERED: usize = 500;
/// Enough for CPU time, which comes in hundredths of a second, to be good to a few percent.
const CALLS: usize = 4000;

pub fn extender(session: &mut Session, out: &mut Results) {
    if !has_commands(session) {
        return;
    }
    // The fleet's reports are old by now, and scoring an expired one would cost nothing.
    let args = json!({"nodeMetricExpirationSeconds": i32::MAX}).to_string();
    session.plane.patch(objects::SLO_CONFIG, &json!({"data": {"load-aware-config": args}}));
    let (address, count) = (format!("127.0.0.1:{}", free_port()), session.fleet.nodes * 3 / 2);
    let flag = format!("--extender-addr={address}");
    gate::add_quota(session, "placed", count + 1);
    let without = gate::turn_on(session, "placed", &[&flag]);
    calls(session, out, &address);
    out.add("The gate and the extender", "added memory", session.usage().resident_mib() - without, "MiB", Unset);
    burst(session, out, &flag, count);
}

fn calls(session: &Session, out: &mut Results, address: &str) {
    let names: Vec<_> = (0..session.fleet.nodes.min(NODES_OFFERED)).map(node_name).collect();
    let pod =
        session.fleet.pod(0).with(json!({"metadata": {"name": "new"}, "spec": {"nodeName": null}, "status": null}));
    let (client, body) =
        (Client::plain(), json!({"Pod": fleet::with_managed_fields(pod), "NodeNames": names}).to_string());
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

fn burst(session: &mut Session, out: &mut Results, flag: &str, count: usize) {
    let config = run(Command::new(&session.binary).args(["scheduler-config", flag, "-o", "json"]));
    let _scheduler = session.plane.scheduler_with(serde_json::from_str(&config).expect("the configuration is JSON"));
    let pod = |number| gate::pod("placed", number).with(json!({"spec": {"schedulerName": SCHEDULER_NAME}}));
    let is_placed = |session: &Session, number| {
        session.plane.get(&format!("Pod/{NAMESPACE}/placed-{number}"))["spec"]["nodeName"].is_string()
    };
    let window = session.window();
    session.plane.create(&pod(count));
    within(LONGEST_WAIT, "the scheduler has synced", || is_placed(session, count));
    session.settle(window, |_| true);
    session.warm_server();

    let is_binding = |request: &&Request| request.resource == "pods/binding";
    let window = session.window();
    in_parallel(count, |number| drop(session.plane.create(&pod(number))));
    let cost = session.settle(window, |requests| requests.iter().filter(is_binding).count() >= count);
    assert!((0..count).all(|number| is_placed(session, number)), "a pod has no node");
    let last = cost.writes.iter().filter(is_binding).map(|request| request.finished).max().unwrap_or(cost.started);
    let phase = &format!("A burst of {count} pods through the gate and the extender");
    // What koord-manager and koord-scheduler take, on the two cores that the docs' figures come from.
    let target = if session.fleet.nodes == 1000 { AtMost(11.0) } else { Unset };
    out.add(phase, "time to the last bind", cost.seconds_until(last), "s", target);
    out.add(phase, "CPU", cost.cpu_seconds, "s", Unset);
}
