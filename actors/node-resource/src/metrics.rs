//! What is lent, as metrics.

use std::sync::Arc;

use headroom_model::{Key, names, views::Node};
use headroom_runtime::{Handle, Page, Table};
use prometheus::IntCounter;

use crate::{NodeLending, State, desired::LENT};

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
    let help = "Times that a node was seen to lose its lent resources.";
    metrics.counter(Page::Main, "headroom_withdrawals_total", help, &[]).with_label_values::<&str>(&[])
}
