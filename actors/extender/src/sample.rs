//! How many of the nodes that the scheduler offers are passed back to it, and which.

use std::cmp::Reverse;

/// The fewest feasible nodes that kube-scheduler ever looks for.
const FEWEST: usize = 100;

/// How many feasible nodes are enough: kube-scheduler's own default. The scheduler offers us every node that fits, and
/// we take the sample, so the search goes on past nodes that we refuse and the scheduler still scores only a sample.
pub fn size(nodes: usize) -> usize {
    (nodes * 50_usize.saturating_sub(nodes / 125).max(5) / 100).max(FEWEST)
}

/// Shortens the sample for a pod that prefers no node, since the scheduler's scoring is much of a burst's time. Half of
/// what stays has the best scores. The other half is random, so that the scheduler's default spreading still finds a node
/// in a zone whose nodes are all busier than the rest.
pub fn shorten<T>(sample: &mut Vec<T>, mut score: impl FnMut(&T) -> i64) {
    if sample.len() > FEWEST {
        fastrand::shuffle(sample);
        sample[FEWEST / 2..].sort_by_cached_key(|node| Reverse(score(node)));
        sample.truncate(FEWEST);
    }
}
