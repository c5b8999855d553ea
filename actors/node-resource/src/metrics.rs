//! What is lent, requested and used, and at what risk, as metrics.

use std::sync::Arc;

use headroom_model::{
    Compute, Key, names,
    views::{Node, NodeMetric, Pod},
};
use headroom_risk::{PerResource, Requested, Usage};
use headroom_runtime::{Handle, Page, Table};
use prometheus::{GaugeVec, IntCounter};

use crate::{NodeLending, State, desired::LENT, forecast::Learned};

const PER_NODE: Table<(Key, Arc<Node>), 3> = Table {
    name: "slo_controller_node_extended_resource_allocatable_internal",
    help: "What each node lends, in cores or bytes.",
    labels: ["node", "resource", "unit"],
    series: |(name, node), series| {
        lent(node).for_each(|(resource, unit, amount)| series([name.as_str(), resource, unit], amount))
    },
};

fn label(state: State) -> &'static str {
    match state {
        State::Lending | State::AwaitingUsage => "lending",
        State::NoReport | State::StaleReport => "withdrawn",
        State::Disabled => "disabled",
        State::Frozen => "frozen",
    }
}

/// What a node lends, by resource and unit, with CPU in cores.
fn lent(node: &Node) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
    LENT.into_iter().filter_map(|resource| {
        let amount = node.allocatable.get(resource)? as f64;
        Some(if resource.ends_with(names::CPU) {
            (resource, "integer", amount / 1000.0)
        } else {
            (resource, "byte", amount)
        })
    })
}

/// Registers the gauges, which are read from the stores at each scrape, and returns the counter of withdrawals.
pub fn register(handle: &Handle) -> IntCounter {
    let (metrics, store) = (&handle.metrics, handle.store::<Node>());
    let rows = store.clone();
    metrics.table(Page::Internal, &PER_NODE, move || rows.all());

    let totals = metrics.gauge(Page::Main, "headroom_lent", "What all nodes lend, in cores or bytes.", &["resource"]);
    metrics.before_scrape("lent", move || {
        let nodes = store.all();
        for name in LENT {
            let amounts = nodes.iter().flat_map(|(_, node)| lent(node)).filter(|(resource, ..)| *resource == name);
            totals.with_label_values(&[name]).set(amounts.fold(0.0, |sum, (.., amount)| sum + amount));
        }
    });

    let nodes = metrics.gauge(Page::Main, "headroom_nodes", "Nodes by whether they lend, and why not.", &["state"]);
    let decisions = handle.store::<NodeLending>();
    metrics.before_scrape("nodes", move || {
        let decisions = decisions.all();
        for name in [State::Lending, State::StaleReport, State::Disabled, State::Frozen].map(label) {
            let count = decisions.iter().filter(|(_, lending)| label(lending.state) == name).count();
            nodes.with_label_values(&[name]).set(count as f64);
        }
    });
    register_demand(handle);
    register_risk(handle);
    let help = "Times that a node was seen to lose its lent resources.";
    metrics.counter(Page::Main, "headroom_withdrawals_total", help, &[]).with_label_values::<&str>(&[])
}

/// The other side of `headroom_lent`, with the same labels and units.
fn register_demand(handle: &Handle) {
    let gauge = |name, help| handle.metrics.gauge(Page::Main, name, help, &["resource"]);
    let requested = gauge("headroom_lent_requested", "What pods on nodes request of the lent resources.");
    let used = gauge("headroom_lent_used", "What batch and mid pods use on the nodes that lend.");
    let help = "The usage of the nodes that lend over their capacity, with all pods and with only the prod pods.";
    let utilisation = handle.metrics.gauge(Page::Main, "headroom_utilisation_ratio", help, &["resource", "pods"]);
    let set = |gauge: &GaugeVec, batch: Compute, mid: Compute| {
        let amounts = [batch, mid].into_iter().flat_map(|it| [it.cpu.0 as f64 / 1000.0, it.memory.0 as f64]);
        LENT.into_iter().zip(amounts).for_each(|(name, amount)| gauge.with_label_values(&[name]).set(amount));
    };
    let (pods, reports, decisions, nodes) =
        (handle.store::<Pod>(), handle.store::<NodeMetric>(), handle.store::<NodeLending>(), handle.store::<Node>());
    handle.metrics.before_scrape("demand", move || {
        let mut sum = Requested::default();
        // Visited in place, since a list of all pods would take megabytes.
        pods.find_map(|_, pod| {
            let Requested { batch, mid } = Requested::by([&**pod]);
            sum = Requested { batch: sum.batch + batch, mid: sum.mid + mid };
            None::<()>
        });
        set(&requested, sum.batch, sum.mid);

        let lending = decisions.all().into_iter().filter(|(_, decided)| decided.state == State::Lending);
        let [mut capacity, mut above_batch, mut batch, mut mid] = [Compute::default(); 4];
        for (name, _) in lending {
            let usage = reports.get(name.as_str()).and_then(|metric| metric.report.as_deref().map(Usage::of));
            let Some((usage, node)) = usage.zip(nodes.get(name.as_str())) else { continue };
            capacity += Compute::from(&node.capacity);
            (above_batch, batch, mid) = (above_batch + usage.above_batch, batch + usage.batch, mid + usage.mid);
        }
        set(&used, batch, mid);
        for (label, usage) in [("all", above_batch + batch), ("prod", above_batch - mid)] {
            for (resource, ratio) in
                PerResource::<f64>::from(usage).zip(capacity.into(), |used, all: f64| used / all).named()
            {
                utilisation.with_label_values(&[resource, label]).set(ratio);
            }
        }
    });
}

/// The two ratios are NaN while there is nothing to average.
fn register_risk(handle: &Handle) {
    let gauge = |name, help, labels| handle.metrics.gauge(Page::Main, name, help, labels);
    let nodes = gauge("headroom_risk_nodes", "Nodes that lend at a stated risk.", &[]);
    let stated = gauge("headroom_risk_stated_ratio", "The mean of their overrunRiskPercent, as a ratio.", &[]);
    let help = "The share of their time in which they overran, with older time counting for less.";
    let observed = gauge("headroom_risk_observed_ratio", help, &["resource"]);
    let (histories, decisions) = (handle.store::<Learned>(), handle.store::<NodeLending>());
    handle.metrics.before_scrape("risk", move || {
        let mut all = histories.all();
        all.retain(|(name, _)| decisions.get(name.as_str()).is_some_and(|decided| decided.state == State::Lending));
        let (mut risk, mut seconds, mut overrun) = (0.0, 0.0, PerResource::<f64>::default());
        for (_, learned) in &all {
            let tally = learned.0.overruns();
            (risk, seconds) = (risk + f64::from(learned.0.risk()), seconds + tally.seconds);
            overrun = overrun.zip(tally.overrun, |sum, seconds| sum + seconds);
        }
        nodes.with_label_values::<&str>(&[]).set(all.len() as f64);
        stated.with_label_values::<&str>(&[]).set(risk / 100.0 / all.len() as f64);
        overrun.named().into_iter().for_each(|(name, sum)| observed.with_label_values(&[name]).set(sum / seconds));
    });
}
