//! Headroom's commands, against the live fleet and against a recording of it.

use std::process::{Command, Stdio};

use super::{milliseconds, percentile};
use crate::figures::Results;
use crate::figures::Target::{AtMost, Unset};
use crate::fleet::{node_name, policy};
use crate::session::Session;

const RUNS: usize = 3;

fn succeeds(session: &Session, arguments: &[&str]) -> bool {
    let mut command = Command::new(&session.binary);
    command.args(arguments).env("KUBECONFIG", session.plane.kubeconfig()).stdout(Stdio::null());
    // `plan` exits with 1 to say that pods would not fit.
    let code = command.stderr(Stdio::null()).status().expect("the manager's binary runs").code();
    code == Some(0) || (code, arguments[0]) == (Some(1), "plan")
}

/// koord-manager has neither this flag nor the commands, and would take a command for a request to run.
pub fn has_commands(session: &Session) -> bool {
    succeeds(session, &["--version"])
}

/// The median of a few runs.
pub fn seconds(session: &Session, arguments: &[&str]) -> f64 {
    let times = (0..RUNS).map(|_| milliseconds(|| assert!(succeeds(session, arguments), "{arguments:?} fails")));
    percentile(times.collect(), 50) / 1000.0
}

pub fn time(session: &Session, out: &mut Results) {
    if !has_commands(session) {
        return;
    }
    let path = |file: std::path::PathBuf| file.display().to_string();
    let settings = path(session.plane.write("new-settings.json", &policy::settings(80, false).to_string()));
    let (recording, node) = (path(session.plane.path("fleet.jsonl")), node_name(session.fleet.nodes / 2));
    let on_node = format!("/api/v1/pods?limit=1&fieldSelector=spec.nodeName={node}");
    let listed = session.plane.request("GET", &on_node, None).expect("pods can be listed");
    let name = |field: &str| listed["items"][0]["metadata"][field].as_str().expect("the node has a pod");
    let running = format!("{}/{}", name("namespace"), name("name"));
    let new_pod = headroom_harness::objects::pod("default", "new", "", serde_json::json!({"cpu": "1"}));
    let new_pod = path(session.plane.write("new-pod.json", &new_pod.to_string()));
    for (figure, arguments, target) in [
        ("explain node NAME", &["explain", "node", &node][..], AtMost(1.0)),
        ("explain pod NAME, running", &["explain", "pod", &running], AtMost(2.0)),
        ("explain pod -f", &["explain", "pod", "-f", &new_pod], Unset),
        ("explain node", &["explain", "node"], Unset),
        ("explain quota", &["explain", "quota"], Unset),
        ("plan", &["plan", "-f", &settings], Unset),
        ("record, a snapshot", &["record", "-o", &recording, "--force", "--for", "0s"], Unset),
        ("plan, from that snapshot", &["plan", "-f", &settings, "--from", &recording], Unset),
        ("replay of that snapshot", &["replay", &recording], Unset),
        ("replay --with", &["replay", &recording, "--with", &settings], Unset),
    ] {
        out.add("Commands", figure, seconds(session, arguments), "s", target);
    }
}
