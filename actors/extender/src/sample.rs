//! How many of the nodes that the scheduler offers are passed back to it, and which.

use std::cmp::Reverse;

use ahash::{HashSet, RandomState};
use headroom_model::views::Node;

/// The fewest feasible nodes that kube-scheduler ever looks for.
const FEWEST: usize = 100;

/// How many feasible nodes are enough: kube-scheduler's own default. The scheduler offers us every node that fits, and
/// we take the sample, so the search goes on past nodes that we refuse and the scheduler still scores only a sample.
pub fn size(nodes: usize) -> usize {
    (nodes * 50_usize.saturating_sub(nodes / 125).max(5) / 100).max(FEWEST)
}

/// Nodes of one zone with the same `PreferNoSchedule` taints. The scheduler can prefer a group for any pod, by its default
/// spreading or the pod's tolerations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Group(u64);

impl Group {
    pub fn of(node: &Node) -> Self {
        let zone = node.labels.get("topology.kubernetes.io/zone");
        Self(RandomState::with_seeds(0, 0, 0, 0).hash_one((zone, &node.soft_taints)))
    }
}

/// Shortens the sample for a pod that prefers no node, since the scheduler's scoring is much of a burst's time. What stays
/// is 50 nodes at random, the 50 others with the best scores, and the best of each group.
pub fn shorten<T>(sample: &mut Vec<T>, mut rate: impl FnMut(&T) -> (i64, Group)) {
    if sample.len() <= FEWEST {
        return;
    }
    fastrand::shuffle(sample);
    let mut others: Vec<_> = sample.drain(FEWEST / 2..).map(|node| (rate(&node), node)).collect();
    others.sort_by_key(|((score, _), _)| Reverse(*score));
    let mut groups = HashSet::default();
    for ((_, group), node) in others {
        if groups.insert(group) || sample.len() < FEWEST {
            sample.push(node);
        }
    }
}
