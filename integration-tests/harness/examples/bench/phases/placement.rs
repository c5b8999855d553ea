//! Pods from creation to binding, through a whole stack: one at a time, in a burst, and behind a backlog.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::stack::{Cpu, Created, Programs, Stack};
use super::{Phase, paced, percentile};
use crate::figures::Target::{Fraction, Unset};
use crate::figures::{Figure, Results, Target};
use crate::fleet::{Fleet, Stream};
use crate::store::in_parallel;
use crate::usage::Usage;

const SINGLE_PODS: usize = 50;
const LOAD_SECONDS: usize = 30;
const NEW_PODS_PER_SECOND: usize = 10;
const DELETIONS_PER_SECOND: usize = 5;
/// For a scheduler to sync, for a burst, and for the other team's pods after the load.
const LONGEST_BIND: Duration = Duration::from_secs(600);

/// The pods of a burst. Each requests one millicore.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Pods {
    /// No preference, so each gets the extender's shortened sample
    Plain,
    /// A preferred zone, so each gets the whole sample
    Preferring,
    /// A limit of four cores, so eight bursts bring nodes to their thresholds
    Large,
}

impl Pods {
    fn spec(self) -> Value {
        match self {
            Self::Plain => json!({}),
            Self::Preferring => {
                let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["north-0"]});
                let terms = json!([{"weight": 50, "preference": {"matchExpressions": [zone]}}]);
                json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}})
            }
            Self::Large => {
                let resources = json!({"requests": {"cpu": "1m"}, "limits": {"cpu": "4"}});
                json!({"containers": [{"name": "main", "image": "app", "resources": resources}]})
            }
        }
    }
}

pub fn measure(programs: Programs, fleet: &Fleet, phases: &[Phase], out: &mut Results) {
    let (burst_pods, waiting_pods) = (burst_size(fleet), (fleet.nodes * 3).min(10_000));
    let quotas = [
        ("single", SINGLE_PODS + 1),
        ("burst", burst_pods),
        ("full", 1),
        ("other", NEW_PODS_PER_SECOND * LOAD_SECONDS),
    ];
    let Some(stack) = &mut start(programs, fleet, &quotas) else { return };
    if phases.contains(&Phase::Burst) {
        single_pods(stack, out);
        burst(stack, out, &format!("A burst of {burst_pods} pods"), Pods::Plain, 0..burst_pods);
    }
    if phases.contains(&Phase::Backlog) {
        backlog(stack, out, waiting_pods);
    }

    stack.assert_the_extender_placed_all();

    // A backlog raises the peak, so a saved figure must not be compared with one that had none.
    let phase = if phases.contains(&Phase::Backlog) { "Peak memory with a backlog" } else { "Peak memory in a burst" };
    let (manager, scheduler) = (stack.manager().map(Usage::peak_mib), stack.scheduler().peak_mib());
    if let Some(manager) = manager {
        // Koordinator's quotas are enforced by its scheduler.
        let enforcing = if matches!(programs, Programs::Koordinator { .. }) { manager + scheduler } else { manager };
        out.add(phase, "Headroom, against manager and scheduler", enforcing, "MiB", Fraction(80.0));
    }
    out.add(phase, "manager and scheduler", manager.unwrap_or_default() + scheduler, "MiB", Fraction(2.5));
}

fn burst_size(fleet: &Fleet) -> usize {
    fleet.nodes * 3 / 2
}

/// Returns the mean of each figure for each stack. Both stacks stay up and take turns, so that a machine whose speed drifts
/// slows them alike, and so that the few garbage collections in each burst even out.
pub fn bursts_by_turns(programs: [Programs; 2], fleet: &Fleet, pods: Pods, rounds: usize) -> [Results; 2] {
    let size = burst_size(fleet);
    let quotas = [("single", 1), ("burst", size * rounds)];
    let mut stacks = programs.map(|it| (start(it, fleet, &quotas).expect("it has a scheduler"), Results::default()));
    let phase = &format!("A burst of {size} pods, mean of {rounds}");
    for round in 0..rounds {
        for turn in [round % 2, 1 - round % 2] {
            let (stack, out) = &mut stacks[turn];
            eprintln!("Round {} of {rounds}: {}", round + 1, stack.session.binary.display());
            burst(stack, out, phase, pods, round * size..(round + 1) * size);
            stack.session.warm_server();
        }
    }
    stacks.map(|(stack, results)| {
        stack.assert_the_extender_placed_all();
        results.means()
    })
}

/// Returns once it has placed a pod of the quota `single`, and is idle again.
fn start<'a>(programs: Programs<'a>, fleet: &'a Fleet, quotas: &[(&str, usize)]) -> Option<Stack<'a>> {
    let mut stack = Stack::start(programs, fleet, quotas)?;
    place(&mut stack, "single", SINGLE_PODS);
    stack.rest();
    stack.session.warm_server();
    Some(stack)
}

fn place(stack: &mut Stack, quota: &str, number: usize) -> Created {
    let pod = stack.create(quota, number);
    assert!(stack.wait_until_bound(std::slice::from_ref(&pod), LONGEST_BIND), "{} has no node", pod.name);
    pod
}

/// In milliseconds. A pod that has no node has waited until now.
fn waits(stack: &Stack, pods: &[Created]) -> Vec<f64> {
    let now = Timestamp::now();
    pods.iter().map(|pod| stack.bound.get(&pod.name).unwrap_or(&now).duration_since(pod.sent).as_millis_f64()).collect()
}

fn add_cpu(stack: &Stack, out: &mut Results, phase: &str, cpu: Cpu, target: Target) {
    out.add(phase, "CPU of manager and scheduler", cpu.manager + cpu.scheduler, "s", target);
    if stack.manager().is_some() {
        out.add(phase, "the manager's part", cpu.manager, "s", Unset);
    }
    out.add(phase, "the API server's CPU", cpu.server, "s", Unset);
}

fn single_pods(stack: &mut Stack, out: &mut Results) {
    let pods: Vec<_> = (0..SINGLE_PODS).map(|number| place(stack, "single", number)).collect();
    out.add("A single pod", "wait until bound, median", percentile(waits(stack, &pods), 50), "ms", Unset);
    stack.rest();
}

fn burst(stack: &mut Stack, out: &mut Results, phase: &str, pods: Pods, numbers: Range<usize>) {
    let (before, started) = (stack.cpu(), Timestamp::now());
    let pods = in_parallel(numbers.len(), |index| stack.create_with("burst", numbers.start + index, pods.spec()));
    assert!(stack.wait_until_bound(&pods, LONGEST_BIND), "a pod of the burst has no node");
    let cpu = stack.cpu_since(before);
    let last = pods.iter().map(|pod| stack.bound[&pod.name]).max().unwrap_or(started);
    out.add(phase, "until all are bound", last.duration_since(started).as_secs_f64(), "s", Fraction(1.0));
    add_cpu(stack, out, phase, cpu, Unset);
    out.add(phase, "writes, Events included", stack.rest().len() as f64, "", Unset);
}

fn backlog(stack: &mut Stack, out: &mut Results, count: usize) {
    let phase = &format!("{LOAD_SECONDS} s behind {count} waiting pods");
    place(stack, "full", count);
    // kube-scheduler knows no quotas, so there they wait behind a gate that nothing removes.
    let gates = matches!(stack.programs, Programs::Stock { .. }).then(|| json!([{"name": "example.com/never"}]));
    let waiting = in_parallel(count, |number| stack.create_with("full", number, json!({"schedulingGates": gates})));
    stack.rest();

    let before = stack.cpu();
    let (pods, cpu) = std::thread::scope(|scope| {
        let (stack, session, fleet) = (&*stack, &stack.session, stack.session.fleet);
        let report = |number| session.apply(&fleet.change(Stream::Reports, number, Timestamp::now()));
        // One running pod from each node in turn.
        let mut running = (0..fleet.pods_per_node).flat_map(|first| (first..fleet.pods()).step_by(fleet.pods_per_node));
        let delete =
            move |_| running.next().inspect(|pod| session.plane.delete(&format!("Pod/{}", fleet.pod_key(*pod))));
        scope.spawn(move || paced(fleet.nodes.div_ceil(60), LOAD_SECONDS, report));
        scope.spawn(move || paced(DELETIONS_PER_SECOND, LOAD_SECONDS, delete));
        let pods = scope.spawn(|| paced(NEW_PODS_PER_SECOND, LOAD_SECONDS, |number| stack.create("other", number)));
        std::thread::sleep(Duration::from_secs(LOAD_SECONDS as u64));
        let cpu = stack.cpu_since(before);
        (pods.join().expect("the pods are created"), cpu)
    });
    let is_lower_bound = !stack.wait_until_bound(&pods, LONGEST_BIND);
    assert!(waiting.iter().all(|pod| !stack.bound.contains_key(&pod.name)), "a pod was bound beyond its quota");
    let wait = percentile(waits(stack, &pods), 99);
    let wait = Figure::new(phase, "another team's wait until bound, 99th percentile", wait, "ms", Fraction(500.0));
    out.push(Figure { is_lower_bound, ..wait });
    add_cpu(stack, out, phase, cpu, Fraction(10.0));
}
