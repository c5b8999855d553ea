//! Many quotas, in three arrangements.

use std::time::Duration;

use headroom_harness::objects::{self, With};
use headroom_harness::{NAMESPACE, key_of};
use headroom_model::names;
use headroom_model::views::quota::{PARENT_LABEL, ROOT};
use serde_json::{Value, json};

use super::commands::{self, has_commands};
use super::growth::{change_pod, scrape};
use super::paced;
use crate::figures::Results;
use crate::figures::Target::Unset;
use crate::fleet::{Stream, policy};
use crate::session::{Qps, Session};
use crate::store::in_parallel;

/// The deep tree is chains of this many quotas.
const DEPTH: usize = 100;
const CHURN_SECONDS: usize = 20;
const REARRANGING_ROUNDS: usize = 4;
/// Long enough that no two rearrangements, nor the echo of one and the next, are settled together.
const APART: Duration = Duration::from_millis(2500);

fn name(number: usize) -> String {
    format!("quota-{number}")
}

/// With no scheduler's Lease, so that a manager that can write quota status does. koord-manager leaves that to
/// koord-scheduler, so here it has less to do.
pub fn quotas(session: &mut Session, out: &mut Results, chains: usize) {
    let count = chains * DEPTH;
    session.plane.delete(policy::SCHEDULER_LEASE);
    // Half of them at their max want 100 cores a node, which is more than the fleet's own pods leave.
    let min_cores = (session.fleet.nodes * 50).div_ceil(count);
    let quota = |number: usize, depth: usize| {
        let parent = if number.is_multiple_of(depth) { ROOT.to_owned() } else { name(number - 1) };
        policy::quota(NAMESPACE, &name(number), &parent, number % depth != depth - 1, min_cores)
    };
    for (shape, depth) in [("100 deep", DEPTH), ("flat", 1)] {
        let phase = &format!("{count} quotas, {shape}");
        session.stop();
        in_parallel(count, |number| drop(session.plane.apply(&quota(number, depth))));
        under_churn(session, out, phase, count);
        rearrangements(session, out, phase, &quota(0, depth), min_cores);
    }
    commands(session, out, count, min_cores);

    session.stop();
    let max = objects::amounts(&(min_cores * 4).to_string(), &format!("{}Gi", min_cores * 16));
    in_parallel(count / 2, |number| {
        let pod = objects::pod(NAMESPACE, &format!("waiting-{number}"), "", max.clone());
        session.plane.create(&pod.label(names::QUOTA_NAME_LABEL, &name(number * 2)));
    });
    let phase = &format!("{count} quotas, flat and half of them short");
    under_churn(session, out, phase, count);
    rearrangements(session, out, phase, &quota(0, 1), min_cores);
}

fn under_churn(session: &mut Session, out: &mut Results, phase: &str, count: usize) {
    let (start, _) = session.restart(Qps::Fast, &session.fleet.probes[..1]);
    out.add(phase, "CPU to start", start.cpu_seconds, "s", Unset);
    out.add(phase, "writes to start", start.writes.len() as f64, "", Unset);

    let window = session.window();
    paced(Stream::Pods.per_second(), CHURN_SECONDS, |number| {
        // The ends of the chains, which are leaves in every arrangement and never short.
        change_pod(session, Some(&name(number * DEPTH % count + DEPTH - 1)));
    });
    let churn = session.settle(window, |_| true);
    out.add(phase, "CPU under 20 s of pod churn", churn.cpu_seconds, "s", Unset);
    out.add(phase, "writes under that churn", churn.writes.len() as f64, "", Unset);
    out.add(phase, "peak memory", session.usage().peak_mib(), "MiB", Unset);
    scrape(session, out, &format!("{phase}, scraped"), "/metrics", 3);
}

/// A parent is created at the top, `head` moves under it and back, and the parent is deleted, over and over.
fn rearrangements(session: &mut Session, out: &mut Results, phase: &str, head: &Value, min_cores: usize) {
    let window = session.window();
    for round in 0..REARRANGING_ROUNDS {
        let brief = format!("brief-{round}");
        let parent = policy::quota(NAMESPACE, &brief, ROOT, true, min_cores);
        for quota in [&parent, &head.clone().label(PARENT_LABEL, &brief), head] {
            session.plane.apply(quota);
            std::thread::sleep(APART);
        }
        session.plane.delete(&key_of(&parent));
        std::thread::sleep(APART);
    }
    let each = session.settle(window, |_| true).cpu_seconds * 1000.0 / (REARRANGING_ROUNDS * 4) as f64;
    out.add(phase, "CPU to create, move or delete one", each, "ms", Unset);
}

fn commands(session: &Session, out: &mut Results, count: usize, min_cores: usize) {
    if !has_commands(session) {
        return;
    }
    let parent = policy::quota(NAMESPACE, "new", ROOT, true, min_cores * count);
    let child = |number| policy::quota(NAMESPACE, &format!("new-{number}"), "new", false, min_cores);
    let items: Value = (0..count).map(child).chain([parent]).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let file = session.plane.write("new-quotas.json", &list.to_string()).display().to_string();
    for (figure, arguments) in [
        ("explain quota", &["explain", "quota"][..]),
        ("check of as many more", &["check", &file]),
        ("plan of those", &["plan", "-f", &file]),
    ] {
        out.add(&format!("Commands on {count} quotas"), figure, commands::seconds(session, arguments), "s", Unset);
    }
}
