//! The nodes with their prepared plugins, and the pods that the scheduler has placed and the watch has not shown yet.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ahash::HashMap;
use headroom_model::{
    Key, Timestamp,
    views::{Node, Pod},
};
use headroom_runtime::{Assumed, Assumption, Dependencies, Store, Subscription};
use slab::Slab;

use crate::{
    NodeFilter, Plugins,
    node_set::NodeSet,
    plugins::{Changes, inputs},
};

/// How long a filtered pod counts on all its candidates if no bind follows. The scheduler does not tell us when it
/// drops a pod.
const FILTERED_LIFETIME: Duration = Duration::from_secs(5);
/// How long a pod counts on its node if the watch never shows it there, as after a failed bind.
const BINDING_LIFETIME: Duration = Duration::from_secs(30);
/// The same for a pod with an unbound claim. The scheduler waits ten minutes for a volume and then tries the pod again, so this
/// ends only an attempt that it dropped without another call to us.
const CLAIM_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// Stands for every node that the scheduler knows and our watch has not delivered yet.
const UNKNOWN_NODE: usize = 0;

/// A pod, and the nodes that we passed for it.
pub struct Candidates {
    pub pod: Arc<Pod>,
    pub nodes: NodeSet,
}

pub struct Cache {
    pub nodes: Nodes,
    /// Pods between filter and bind. Each may land on any of its candidates.
    pub filtered: Assumed<Candidates>,
    pub pods: Subscription<Pod>,
    node_updates: Subscription<Node>,
    /// Each with whether its objects are named after nodes.
    inputs: Vec<(Changes, bool)>,
}

pub struct Nodes {
    ids: HashMap<Key, usize>,
    /// The filter is `None` from a change until the node is next needed.
    entries: Slab<(Key, Option<NodeFilter>)>,
    /// Those that a waiting pod may fit now.
    pub changed: BTreeSet<usize>,
    /// Pods between bind and the watch event, each with its node set.
    binding: Assumed<Arc<Pod>>,
    /// Pods with an unbound claim between filter and bind, each with the one node that we passed.
    claiming: Assumed<Arc<Pod>>,
    plugins: Plugins,
}

/// Whether the store shows that the pod has a node or has been deleted.
pub fn is_bound_or_gone<T>(assumption: &Assumption<T>, pods: &Store<Pod>) -> bool {
    match pods.stored(assumption.key.as_str()).filter(|stored| stored.uid == assumption.uid) {
        Some(stored) => stored.view.node.is_some(),
        None => assumption.is_settled_by(pods),
    }
}

impl Cache {
    pub fn new(dependencies: &Dependencies, slo_config: &Key) -> Self {
        Self {
            nodes: Nodes {
                ids: HashMap::default(),
                entries: Slab::from_iter([(UNKNOWN_NODE, ("".into(), None))]),
                changed: BTreeSet::new(),
                binding: Assumed::new(BINDING_LIFETIME),
                claiming: Assumed::new(CLAIM_LIFETIME),
                plugins: Plugins::new(dependencies.handle, slo_config),
            },
            filtered: Assumed::new(FILTERED_LIFETIME),
            pods: dependencies.subscribe(),
            node_updates: dependencies.subscribe(),
            inputs: inputs(slo_config).map(|input| ((input.subscribe)(dependencies), input.is_per_node)).collect(),
        }
    }

    /// Applies the stores' updates. `on_pod` gets the key of each pod that changed.
    pub fn sync(&mut self, now: Timestamp, mut on_pod: impl FnMut(&Key, &Store<Pod>)) {
        let (nodes, pods) = (&mut self.nodes, Store::clone(&self.pods));
        self.node_updates.drain(|update| nodes.set_exists(&update.key, update.new.is_some()));
        for (changes, is_per_node) in &mut self.inputs {
            changes(&mut |key| if *is_per_node { nodes.invalidate(key.as_str()) } else { nodes.invalidate_all() });
        }
        self.pods.drain(|update| {
            [&update.old, &update.new].into_iter().flatten().for_each(|pod| nodes.invalidate_node_of(pod));
            nodes.forget(&update.key, |assumed| is_bound_or_gone(assumed, &pods));
            self.filtered.forget(&update.key, |filtered| is_bound_or_gone(filtered, &pods));
            on_pod(&update.key, &pods);
        });
        self.filtered.expire(now);
        let expired = nodes.binding.expire(now).into_iter().chain(nodes.claiming.expire(now));
        expired.for_each(|assumed| nodes.invalidate_node_of(&assumed.value));
    }
}

impl Nodes {
    pub fn id(&self, name: &str) -> usize {
        self.ids.get(name).copied().unwrap_or(UNKNOWN_NODE)
    }

    pub fn name(&self, id: usize) -> &Key {
        &self.entries[id].0
    }

    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn all(&self) -> NodeSet {
        self.ids.values().copied().collect()
    }

    pub fn mark_changed(&mut self, nodes: &NodeSet) {
        self.changed.extend(self.ids.values().filter(|id| nodes.contains(**id)));
    }

    pub fn get(&mut self, id: usize) -> &NodeFilter {
        let (name, filter) = &mut self.entries[id];
        filter.get_or_insert_with(|| {
            self.plugins.node_with(name, pods_on(name, &self.plugins, [&self.binding, &self.claiming]))
        })
    }

    /// The node without the pods for which `is_removed` holds.
    pub fn without(&self, name: &Key, mut is_removed: impl FnMut(&Pod) -> bool) -> NodeFilter {
        let mut pods = pods_on(name, &self.plugins, [&self.binding, &self.claiming]);
        pods.retain(|pod| !is_removed(pod));
        self.plugins.node_with(name, pods)
    }

    pub fn assume_binding(&mut self, binding: Assumption<Arc<Pod>>) {
        self.forget(&binding.key, |_| true);
        self.invalidate_node_of(&binding.value);
        self.binding.assume(binding);
    }

    pub fn assume_claiming(&mut self, claiming: Assumption<Arc<Pod>>) {
        self.invalidate_node_of(&claiming.value);
        self.claiming.assume(claiming);
    }

    pub fn is_assumed(&self, pod: &Key) -> bool {
        !self.binding.of(pod).is_empty() || !self.claiming.of(pod).is_empty()
    }

    pub fn forget(&mut self, pod: &Key, is_over: impl Fn(&Assumption<Arc<Pod>>) -> bool) {
        let ended = self.binding.forget(pod, &is_over).into_iter().chain(self.claiming.forget(pod, &is_over));
        ended.for_each(|assumed| self.invalidate_node_of(&assumed.value));
    }

    fn set_exists(&mut self, name: &Key, exists: bool) {
        if exists {
            self.ids.entry(name.clone()).or_insert_with(|| self.entries.insert((name.clone(), None)));
            self.invalidate(name.as_str());
        } else if let Some(id) = self.ids.remove(name) {
            self.entries.remove(id);
            self.changed.remove(&id);
        }
    }

    fn invalidate_node_of(&mut self, pod: &Pod) {
        pod.node.iter().for_each(|node| self.invalidate(node));
    }

    fn invalidate(&mut self, name: &str) {
        if let Some(&id) = self.ids.get(name) {
            self.entries[id].1 = None;
            self.changed.insert(id);
        }
    }

    fn invalidate_all(&mut self) {
        self.entries.iter_mut().for_each(|(_, (_, filter))| *filter = None);
        self.changed.extend(self.ids.values());
    }
}

fn pods_on(node: &Key, plugins: &Plugins, assumed: [&Assumed<Arc<Pod>>; 2]) -> Vec<Arc<Pod>> {
    let mut pods = plugins.pods_on(node);
    let assumed = assumed.into_iter().flat_map(Assumed::iter);
    for assumed in assumed.filter(|assumed| assumed.value.node.as_deref() == Some(node.as_str())) {
        // The store can be ahead of the updates that we have applied.
        if pods.iter().all(|pod| pod.key != assumed.key) {
            pods.push(assumed.value.clone());
        }
    }
    pods
}
