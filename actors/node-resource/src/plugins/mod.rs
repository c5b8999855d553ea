//! The node-resource plugins. Adding one is a file here and a line in [`ALL`].

mod amplification;
mod batch;
mod gpu;
mod mid;
mod normalization;
mod rdma;

use std::collections::BTreeMap;

use headroom_model::{Kind, Options, View, views::Node};
use headroom_runtime::{Dependencies, Handle, ReconcileContext, Watch};

pub use self::{
    batch::{Batch, Zone},
    mid::Mid,
};
use crate::{Decision, decision::Inputs};

/// In the order of running: the normalization ratio comes before what it scales.
pub const ALL: &[Entry] =
    &[normalization::ENTRY, amplification::ENTRY, mid::ENTRY, batch::ENTRY, gpu::ENTRY, rdma::ENTRY];

pub trait Plugin {
    /// Adds what it wants stored to the decision. Whatever it does not mention stays as it is.
    fn decide(&self, inputs: &Inputs, decision: &mut Decision);
}

pub struct Entry {
    pub name: &'static str,
    /// What it reads besides the node, its pods, its report and the settings.
    pub kinds: &'static [NodeKind],
    pub build: fn(&Handle, &Options) -> Box<dyn Plugin>,
}

/// Enqueues the nodes whose objects of one kind have changed.
pub type Observer = Box<dyn FnMut(&mut ReconcileContext)>;

/// A kind with one object a node, named after it. Its CRD may be missing.
pub struct NodeKind {
    kind: &'static Kind,
    pub watch: fn() -> Watch,
    pub observer: fn(&Dependencies) -> Observer,
}

impl NodeKind {
    const fn of<V: View>() -> Self {
        Self { kind: V::KIND, watch: Watch::all::<V>, observer: observer::<V> }
    }
}

fn observer<V: View>(dependencies: &Dependencies) -> Observer {
    let (mut subscription, nodes) = (dependencies.subscribe::<V>(), dependencies.handle.store::<Node>());
    let mut synced = subscription.is_synced();
    Box::new(move |cx| {
        if !synced && subscription.is_synced() {
            synced = true;
            nodes.all().into_iter().for_each(|(name, _)| cx.enqueue_backlog(name));
        }
        subscription.drain(|update| cx.enqueue(update.key.clone()));
    })
}

pub fn enabled(options: &Options) -> impl Iterator<Item = &'static Entry> {
    ALL.iter().filter(|entry| options.plugins.enables(entry.name))
}

/// The kinds that the enabled plugins read, each once.
pub fn kinds(options: &Options) -> Vec<&'static NodeKind> {
    let kinds: BTreeMap<_, _> = enabled(options).flat_map(|entry| entry.kinds).map(|it| (it.kind, it)).collect();
    kinds.into_values().collect()
}
