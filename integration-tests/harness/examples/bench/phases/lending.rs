//! The main job: keeping every node's amounts, NodeMetric and NodeSLO right.

use jiff::Timestamp;

use super::{paced, percentile};
use crate::figures::Results;
use crate::figures::Target::{AtMost, Fraction, Unset};
use crate::fleet::{Stream, policy};
use crate::session::{Qps, Session, all_written};

const CHANGED_WHILE_DOWN: usize = 20;
const STEADY_SECONDS: usize = 40;

pub fn first_start(session: &mut Session, out: &mut Results, phase: &str) {
    let fleet = session.fleet;
    let window = session.start(Qps::Fast);
    let cost = session
        .settle(window, |requests| all_written(requests, &["nodes/status", "nodeslos", "nodemetrics"], fleet.nodes));
    out.add(phase, "time until settled", cost.seconds_to_last_write(), "s", Fraction(2.0));
    out.add(phase, "CPU", cost.cpu_seconds, "s", Fraction(10.0));
    out.add(phase, "the API server's CPU", cost.server_cpu_seconds, "s", Unset);
    // Certificates take three more: the Secret and the two webhook configurations.
    let needed = 3 * fleet.nodes + fleet.topologies() + 3;
    out.add(phase, "writes", cost.writes.len() as f64, "", AtMost(needed as f64));
}

pub fn restart(session: &mut Session, out: &mut Results) {
    const PHASE: &str = "Restart at default QPS";
    let spread = session.fleet.probes.len() / CHANGED_WHILE_DOWN;
    let nodes: Vec<_> = session.fleet.probes.iter().copied().step_by(spread).collect();
    let (cost, probes) = session.restart(Qps::Default, &nodes);
    let right = probes.iter().filter_map(|probe| probe.answered(&cost.writes)).max().expect("the probes were answered");
    out.add(PHASE, "until 20 changed nodes are right", cost.seconds_until(right), "s", Fraction(25.0));
    out.add(PHASE, "CPU until settled", cost.cpu_seconds, "s", Fraction(10.0));
    out.add(PHASE, "the API server's CPU", cost.server_cpu_seconds, "s", Fraction(4.0));
    out.add(PHASE, "writes", cost.writes.len() as f64, "", AtMost(CHANGED_WHILE_DOWN as f64));
}

pub fn steady(session: &mut Session, out: &mut Results, phase: &str) {
    let window = session.window();
    let probes = std::thread::scope(|scope| {
        let (session, fleet) = (&*session, session.fleet);
        for stream in Stream::ALL {
            let change = move |number| session.apply(&fleet.change(stream, number, Timestamp::now()));
            scope.spawn(move || paced(stream.per_second(), STEADY_SECONDS, change));
        }
        paced(1, STEADY_SECONDS, |second| session.probe(fleet.probes[second]))
    });
    session.pod_changes = Stream::Pods.per_second() * STEADY_SECONDS;
    let cost = session.settle_probes(window, &probes);
    let delays = probes.iter().filter_map(|probe| Some(probe.answered(&cost.writes)?.duration_since(probe.reported)));
    let median = percentile(delays.map(|delay| delay.as_millis_f64()).collect(), 50);
    out.add(phase, "CPU", cost.cpu_seconds, "s", Fraction(8.0));
    out.add(phase, "writes", cost.writes.len() as f64, "", AtMost(STEADY_SECONDS as f64));
    out.add(phase, "from report to node, median", median, "ms", Fraction(1.0));
}

pub fn edit_settings(
    session: &mut Session,
    out: &mut Results,
    phase: &str,
    reclaim_percent: usize,
    rule_per_rack: bool,
) {
    session.lift_rate_limit();
    let (window, nodes) = (session.window(), session.fleet.nodes);
    session.plane.apply(&policy::settings(reclaim_percent, rule_per_rack));
    let cost = session.settle(window, |requests| all_written(requests, &["nodes/status", "nodeslos"], nodes));
    out.add(phase, "time until settled", cost.seconds_to_last_write(), "s", Unset);
    out.add(phase, "CPU", cost.cpu_seconds, "s", Unset);
    out.add(phase, "writes", cost.writes.len() as f64, "", Unset);
}
