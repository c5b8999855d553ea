//! Lends each node's unused CPU and memory, and publishes its ratios and devices.
//!
//! [`Decider`] runs the plugins over one node and returns a [`Decision`]: what should be stored, with the terms that
//! led to it. The reconciler and `headroom explain` both use it.

pub mod desired;
pub mod formula;

mod announce;
mod decision;
mod metrics;
mod plugins;
mod reconciler;

use headroom_model::{
    Options, kind,
    views::{Node, NodeMetric, Pod},
};
use headroom_runtime::{Child, Watch};

pub use self::{
    announce::describe_skew,
    decision::{Decider, Decision, Problem, State},
    plugins::{Batch, Mid, Zone},
    reconciler::NodeLending,
};

/// The controller `noderesource`.
pub fn controller(options: &Options) -> Vec<Child> {
    let built_from = options.clone();
    let child =
        Child::reconciler("noderesource", move |dependencies| reconciler::Lender::new(dependencies, &built_from))
            .reads_from(headroom_settings::publisher(options))
            .owns(kind::NODE, desired::NodeTarget::keep_owned)
            .owns(kind::TOPOLOGY, desired::ZonesTarget::keep_owned);
    let needs = [Watch::all::<Node>(), Watch::all::<NodeMetric>(), Watch::all::<Pod>()];
    let wants = plugins::kinds(options).into_iter().map(|kind| (kind.watch)());
    vec![wants.fold(needs.into_iter().fold(child, Child::needs), Child::wants)]
}

/// What `--noderesource-plugins` takes.
pub fn plugin_names() -> Vec<&'static str> {
    plugins::ALL.iter().map(|entry| entry.name).collect()
}
