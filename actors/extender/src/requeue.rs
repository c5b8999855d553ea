//! Finds the refused pods that a node has room for now. The scheduler does not watch NodeMetrics, so it would retry
//! them only after five minutes, unless the pod itself is updated.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use headroom_model::Timestamp;
use headroom_runtime::{Assumed, Assumption};

use crate::cache::{Cache, Candidates};

/// The scheduler retries each pod within five and a half minutes, which renews its entry.
const LIFETIME: Duration = Duration::from_secs(6 * 60);
/// Before Kubernetes 1.32, the scheduler misses an update that arrives while it is still handling the refusal.
const MIN_WAIT: Duration = Duration::from_secs(1);
/// These bound the writes of one round, and the time for which it holds up the scheduler's calls.
const MAX_PODS_PER_ROUND: usize = 50;
const MAX_CHECKS_PER_ROUND: usize = 100_000;

pub struct Waiting {
    /// Each with the nodes that passed the scheduler's filters and not ours.
    pub pods: Assumed<Candidates>,
    /// The node id at which the next round starts.
    next_node: usize,
}

impl Waiting {
    /// Starts with the pods that were refused before a restart. Any node may have been offered for those.
    pub fn from_store(cache: &Cache, now: Timestamp) -> Self {
        let (mut pods, nodes) = (Assumed::new(LIFETIME), cache.nodes.all());
        let refused = cache.pods.all().into_iter().filter(|(_, pod)| pod.placement.was_refused_for_load);
        for (key, stored) in refused.filter_map(|(key, _)| Some((key.clone(), cache.pods.stored(key.as_str())?))) {
            let value = Candidates { pod: stored.view, nodes: nodes.clone() };
            pods.assume(Assumption { key, uid: stored.uid, base: Some(stored.version), time: now, value });
        }
        Self { pods, next_node: 0 }
    }

    /// Removes and returns the pods to requeue: for each changed node as many as fit, highest priority first.
    pub fn take_ready(&mut self, cache: &mut Cache, now: Timestamp) -> Vec<Assumption<Candidates>> {
        self.pods.expire(now);
        let Cache { nodes, filtered, .. } = cache;
        if nodes.changed.is_empty() {
            return Vec::new();
        }
        let mut waiting: Vec<_> = self.pods.iter().collect();
        waiting.sort_by_key(|pod| (Reverse(pod.value.pod.priority), pod.time));
        let changed = nodes.changed.range(self.next_node..).chain(nodes.changed.range(..self.next_node));
        let changed: Vec<_> = changed.copied().take(MAX_CHECKS_PER_ROUND / waiting.len().max(1)).collect();
        let mut ready = BTreeSet::new();
        for id in changed {
            let may_land = filtered.iter().filter(|other| other.value.nodes.contains(id));
            let mut others: Vec<_> = may_land.map(|other| &*other.value.pod).collect();
            // A pod that fits the node as it is, and is not requeued in this round, keeps the node in `changed`: the
            // pods ahead of it may end up elsewhere.
            let mut is_done = true;
            for Assumption { key, time, value, .. } in waiting.iter().filter(|pod| pod.value.nodes.contains(id)) {
                let node = nodes.get(id);
                if ready.contains(key) || node.filter(&value.pod, &[], now).is_err() {
                    continue;
                }
                let is_due = *time + MIN_WAIT <= now && ready.len() < MAX_PODS_PER_ROUND;
                if is_due && node.filter(&value.pod, &others, now).is_ok() {
                    ready.insert(key.clone());
                    others.push(&value.pod);
                } else {
                    is_done = false;
                }
            }
            if is_done {
                nodes.changed.remove(&id);
            }
            self.next_node = id + 1;
        }
        ready.iter().flat_map(|key| self.pods.forget(key, |_| true)).collect()
    }

    /// Takes back a pod whose update failed, unless the scheduler has retried it since.
    pub fn retry(&mut self, pod: Assumption<Candidates>, cache: &mut Cache, now: Timestamp) {
        if self.pods.of(&pod.key).is_empty() && cache.filtered.of(&pod.key).is_empty() {
            cache.nodes.mark_changed(&pod.value.nodes);
            self.pods.assume(Assumption { time: now, ..pod });
        }
    }
}
