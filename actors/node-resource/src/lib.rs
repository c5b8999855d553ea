//! Lends each node's unused CPU and memory, and publishes its ratios and devices.
//!
//! [`Decider`] runs the plugins over one node and returns a [`Decision`]: what should be stored, with the terms that
//! led to it. The reconciler and `headroom explain` both use it.

pub mod desired;
pub mod formula;

mod decision;
mod events;
mod forecast;
mod metrics;
mod overruns;
mod plugins;
mod reconciler;

use headroom_model::{
    Options, kind,
    views::{Node, NodeMetric, Pod, device::Device, node_slo::NodeSlo, topology::Topology},
};
use headroom_runtime::{Child, Watch};

pub use self::{
    decision::{Decider, Decision, Problem, State},
    events::describe_skew,
    forecast::Forecast,
    plugins::{Batch, Mid, Zone},
    reconciler::NodeLending,
};

/// The controller `noderesource`.
pub fn controller(options: &Options) -> Vec<Child> {
    let built_from = options.clone();
    let child = Child::reconciler("noderesource", move |dependencies| {
        reconciler::NodeReconciler::new(dependencies, &built_from)
    })
    .reads_from(headroom_settings::publisher(options))
    .owns(kind::NODE, desired::NodeTarget::keep_owned)
    .owns(kind::TOPOLOGY, desired::ZonesTarget::keep_owned);
    // A shadow stores no history, so it has nothing to compare in a NodeSLO.
    let child = if options.shadow { child } else { child.owns(kind::NODE_SLO, forecast::keep_owned) };
    let needs = [Watch::all::<Node>(), Watch::all::<NodeMetric>(), Watch::all::<Pod>()];
    let wants = [Watch::all::<Device>(), Watch::all::<Topology>(), Watch::all::<NodeSlo>()].into_iter();
    let wants = wants.filter(|watch| plugins::enabled(options).any(|plugin| plugin.reads.contains(&watch.kind())));
    vec![wants.fold(needs.into_iter().fold(child, Child::needs), Child::wants)]
}

/// What `--noderesource-plugins` takes.
pub fn plugin_names() -> Vec<&'static str> {
    plugins::ALL.iter().map(|plugin| plugin.name).collect()
}
