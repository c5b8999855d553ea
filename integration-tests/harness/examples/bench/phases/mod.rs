//! What is measured, phase by phase.

mod commands;
mod extender;
mod gate;
mod growth;
mod lending;
mod placement;
mod quotas;
mod review;
mod risk;
mod stack;

use std::path::Path;
use std::time::{Duration, Instant};

pub use self::{
    placement::{Pods, bursts_by_turns},
    stack::Programs,
};
use crate::figures::{Results, Target};
use crate::fleet::Fleet;
use crate::session::Session;

/// They run in this order, since later ones leave the cluster changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Phase {
    /// A restart at the default rate limit, while 20 nodes' usage changes
    Restart,
    /// 40 seconds of reports, pod changes and heartbeats
    Steady,
    /// Admission reviews of a pod
    Review,
    /// The same under 200 profiles
    Profiles,
    /// Scrapes of /metrics and /all-metrics
    Scrape,
    /// explain, plan, record and replay, for Headroom alone
    Commands,
    /// A settings edit that touches every node
    Config,
    /// The same with 200 node rules
    Rules,
    /// Watches that expire, so that everything is listed again
    Relist,
    /// An hour's worth of pods with ever-new names
    Churn,
    /// The extender's calls for 500 nodes, for Headroom alone
    Extender,
    /// Another team's wait to be ungated while ten pods a node, at most 10,000, wait behind the quota's gate, for Headroom alone
    Gate,
    /// Many quotas under pod churn: deep, flat, and short of what they want
    Quotas,
    /// The added memory and steady CPU of overrunRiskPercent, for Headroom alone
    Risk,
    /// A first start and steady load on as many pods, at 110 a node
    Dense,
    /// With a scheduler: single pods, and then 1.5 pods a node at once
    Burst,
    /// With a scheduler: another team's pods while three a node, at most 10,000, wait for their quota
    Backlog,
}

pub fn measure(programs: Programs, fleet: &Fleet, phases: &[Phase], quota_chains: usize) -> Results {
    let mut results = Results::default();
    let mut phases = phases.to_vec();
    phases.sort_unstable();
    phases.dedup();
    let (alone, scheduled) = phases.split_at(phases.partition_point(|phase| !phase.needs_scheduler()));
    if let Some(binary) = programs.manager().filter(|_| !alone.is_empty() || scheduled.is_empty()) {
        manager_alone(binary, fleet, alone, quota_chains, &mut results);
    }
    if !scheduled.is_empty() {
        placement::measure(programs, fleet, scheduled, &mut results);
    }
    results
}

fn manager_alone(binary: &Path, fleet: &Fleet, phases: &[Phase], quota_chains: usize, out: &mut Results) {
    let (usual, further) = phases.split_at(phases.partition_point(|phase| *phase <= Phase::Review));

    let mut session = Session::new(binary, fleet);
    lending::first_start(&mut session, out, "First start at 2,000 QPS");
    let mut peak = session.usage().peak_mib();
    for phase in usual {
        phase.run(&mut session, out);
        peak = peak.max(session.usage().peak_mib());
    }
    out.add("Memory", "peak", peak, "MiB", Target::Fraction(if fleet.nodes >= 5000 { 64.0 } else { 32.0 }));
    out.0.rotate_right(1);
    for phase in further {
        phase.run(&mut session, out);
    }
    if phases.contains(&Phase::Quotas) {
        quotas::quotas(&mut session, out, quota_chains);
    }
    if phases.contains(&Phase::Risk) && commands::has_commands(&session) {
        risk::cost(&mut session, out);
    }
    // It leaves its pods gated, which a manager in a later phase would spend its time on.
    if phases.contains(&Phase::Gate) {
        gate::backlog(&mut session, out, (fleet.nodes * 10).min(10_000));
    }
    drop(session);

    if phases.contains(&Phase::Dense) {
        let dense = Fleet::new((fleet.pods() / 110).max(100), 110, fleet.seed);
        let mut session = Session::new(binary, &dense);
        let first = out.0.len();
        lending::first_start(&mut session, out, "110 pods a node");
        lending::steady(&mut session, out, "110 pods a node, steady");
        out.add("110 pods a node", "peak memory", session.usage().peak_mib(), "MiB", Target::Unset);
        // The ratios are set for the usual fleet only.
        let ratios = out.0[first..].iter_mut().filter(|figure| matches!(figure.target, Target::Fraction(_)));
        ratios.for_each(|figure| figure.target = Target::Unset);
    }
}

impl Phase {
    fn needs_scheduler(self) -> bool {
        self >= Self::Burst
    }

    fn run(self, session: &mut Session, out: &mut Results) {
        match self {
            Self::Restart => lending::restart(session, out),
            Self::Steady => lending::steady(session, out, "40 s of steady load"),
            Self::Review => review::reviews(session, out, "Pod review"),
            Self::Profiles => review::many_profiles(session, out),
            Self::Scrape => growth::scrapes(session, out),
            Self::Commands => commands::time(session, out),
            // Far enough from the fleet's 60%, and from each other, to pass the write threshold on every node.
            Self::Config => lending::edit_settings(session, out, "Settings edit", 75, false),
            Self::Rules => lending::edit_settings(session, out, "200 node rules", 45, true),
            Self::Relist => growth::relist(session, out),
            Self::Churn => growth::churn(session, out),
            Self::Extender => extender::extender(session, out),

            // These come last: they have a size, settings or a fleet of their own.
            Self::Gate | Self::Quotas | Self::Risk | Self::Dense | Self::Burst | Self::Backlog => {}
        }
    }
}

/// Calls `act` with 0, 1, 2 and so on, at an even rate.
fn paced<T>(per_second: usize, seconds: usize, mut act: impl FnMut(usize) -> T) -> Vec<T> {
    let started = Instant::now();
    let step = |number| {
        let due = Duration::from_secs_f64(number as f64 / per_second as f64);
        std::thread::sleep(due.saturating_sub(started.elapsed()));
        act(number)
    };
    let done = (0..per_second * seconds).map(step).collect();
    if started.elapsed().as_secs_f64() > seconds as f64 * 1.05 {
        eprintln!("  the server fell behind: {seconds} s of load took {:.0?}", started.elapsed());
    }
    done
}

fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * percent / 100]
}

fn milliseconds(act: impl FnOnce()) -> f64 {
    let started = Instant::now();
    act();
    started.elapsed().as_secs_f64() * 1000.0
}
