//! The filter and score plugins. To add one, write a file with a `REGISTRATION` and list it in [`REGISTRY`].

mod load_aware;
mod node_reservation;
mod unsupported;

use std::{fmt, sync::Arc};

use headroom_model::{
    Key, Resources, Timestamp, View,
    class::Class,
    views::{Node, Pod, placement::Placement, pod::Phase},
};
use headroom_runtime::{Dependencies, Handle, Index, Store, Watch};

use crate::sample::Group;

/// In the order in which they filter.
const REGISTRY: &[Registration] =
    &[unsupported::REGISTRATION, node_reservation::REGISTRATION, load_aware::REGISTRATION];

struct Registration {
    /// What it reads besides nodes and pods. The extender starts once all of that has synced.
    inputs: fn(&Key) -> Vec<Input>,
    new: fn(&Handle, &Key) -> Box<dyn Plugin>,
}

trait Plugin: Send {
    /// Computes what depends on the node alone. The result is cached until the node, its pods or an input changes.
    /// `None` passes every pod, and scores zero.
    fn prepare(&self, node: &NodeInfo) -> Option<Box<dyn NodePlugin>>;
}

struct NodeInfo<'a> {
    name: &'a Key,
    node: &'a Node,
    /// Those that have not finished, including the ones being bound.
    pods: &'a [Arc<Pod>],
}

/// All that a filter may read of a pod. Waiting pods of one shape are checked once.
pub(crate) fn shape(pod: &Pod) -> (Class, i32, &Placement, &Resources) {
    (pod.class, pod.priority, &pod.placement, &pod.requests)
}

/// One plugin, prepared for one node.
trait NodePlugin: Send {
    /// `others` are counted as if they were on the node too. It may read only the pods' [`shape`].
    fn filter(&self, pod: &Pod, others: &[&Pod], now: Timestamp) -> Result<(), Unfit>;

    /// From 0 to 100.
    fn score(&self, _pod: &Pod, _now: Timestamp) -> i64 {
        0
    }
}

/// Why a pod may not go on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfit {
    /// For the scheduler. It has no figures: the scheduler retries a pod each time that its reasons change.
    pub reason: &'static str,
    /// The usage that the node would have, and its threshold, in percent.
    pub usage: Option<(i64, i64)>,
}

impl From<&'static str> for Unfit {
    fn from(reason: &'static str) -> Self {
        Self { reason, usage: None }
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.reason)?;
        self.usage.map_or(Ok(()), |(usage, threshold)| write!(f, " ({usage}% with the pod, above {threshold}%)"))
    }
}

/// Calls its argument with the key of each object that has changed since the last call.
pub(crate) type Changes = Box<dyn FnMut(&mut dyn FnMut(&Key)) + Send>;

/// A kind that a plugin reads.
pub(crate) struct Input {
    pub watch: Watch,
    /// Each object is named after a node, and affects only that one. Otherwise a change affects every node.
    pub is_per_node: bool,
    pub subscribe: fn(&Dependencies) -> Changes,
}

impl Input {
    fn per_node<V: View>() -> Self {
        let subscribe = |dependencies: &Dependencies| -> Changes {
            let mut subscription = dependencies.subscribe::<V>();
            Box::new(move |changed| subscription.drain(|update| changed(&update.key)))
        };
        Self { watch: Watch::all::<V>(), is_per_node: true, subscribe }
    }

    fn global<V: View>(key: &Key) -> Self {
        Self { watch: Watch::one::<V>(key), is_per_node: false, ..Self::per_node::<V>() }
    }
}

pub(crate) fn inputs(slo_config: &Key) -> impl Iterator<Item = Input> {
    REGISTRY.iter().flat_map(|plugin| (plugin.inputs)(slo_config))
}

/// Everything that [`Plugins`] reads.
pub fn watches(slo_config: &Key) -> Vec<Watch> {
    [Watch::all::<Node>(), Watch::all::<Pod>()].into_iter().chain(inputs(slo_config).map(|input| input.watch)).collect()
}

/// All the plugins, on the operator's stores or a snapshot's.
pub struct Plugins {
    plugins: Vec<Box<dyn Plugin>>,
    nodes: Store<Node>,
    pods: Store<Pod>,
}

impl Plugins {
    pub fn new(handle: &Handle, slo_config: &Key) -> Self {
        let plugins = REGISTRY.iter().map(|plugin| (plugin.new)(handle, slo_config)).collect();
        Self { plugins, nodes: handle.store(), pods: handle.store() }
    }

    /// The node as it is stored. `plugins.node(name).filter(pod, &[], now)` says whether the pod may go there.
    pub fn node(&self, name: &Key) -> NodeFilter {
        self.node_with(name, self.pods_on(name))
    }

    pub(crate) fn pods_on(&self, name: &Key) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.by(Index::NODE, name.as_str());
        pods.retain(|pod| pod.phase != Phase::Finished);
        pods
    }

    pub(crate) fn node_with(&self, name: &Key, pods: Vec<Arc<Pod>>) -> NodeFilter {
        let info = NodeInfo { name, node: &self.nodes.get(name.as_str()).unwrap_or_default(), pods: &pods };
        let plugins = self.plugins.iter().filter_map(|plugin| plugin.prepare(&info)).collect();
        NodeFilter { plugins, pod_count: pods.len(), group: Group::of(info.node) }
    }
}

/// All the plugins, prepared for one node.
pub struct NodeFilter {
    plugins: Vec<Box<dyn NodePlugin>>,
    pub(crate) pod_count: usize,
    pub(crate) group: Group,
}

impl NodeFilter {
    /// `others` are counted as if they were on the node too.
    pub fn filter(&self, pod: &Pod, others: &[&Pod], now: Timestamp) -> Result<(), Unfit> {
        self.plugins.iter().try_for_each(|plugin| plugin.filter(pod, others, now))
    }

    pub fn score(&self, pod: &Pod, now: Timestamp) -> i64 {
        self.plugins.iter().map(|plugin| plugin.score(pod, now)).sum()
    }
}
