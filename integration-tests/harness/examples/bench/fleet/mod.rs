//! A generated cluster of production-sized objects. Each is a function of the seed and its index, so none is kept.

mod load;
mod node;
mod pod;
pub mod policy;

use std::fmt;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;

pub use load::{Change, Stream};
pub use node::{Reading, node_name};
pub use pod::with_managed_fields;

/// When everything was created, so that only reports depend on the clock.
const CREATED: &str = "2026-01-01T00:00:00Z";
const PROBES: usize = 60;

pub struct Fleet {
    pub nodes: usize,
    pub pods_per_node: usize,
    pub seed: u64,
    /// Nodes, spread over the fleet, whose usage changes only when a measurement changes it.
    pub probes: Vec<usize>,
    /// The other nodes, which take the background load.
    busy: Vec<usize>,
}

/// Keeps apart the random draws for different things with the same index.
enum Draw {
    Node,
    Workload,
    Pod,
    Placement,
    Usage,
}

impl Fleet {
    pub fn new(nodes: usize, pods_per_node: usize, seed: u64) -> Self {
        // A probe has no topology, so that a change to it is one write.
        let plain: Vec<_> = (0..nodes).filter(|&node| !node::has_topology(node)).collect();
        let probes: Vec<_> = (0..PROBES).map(|probe| plain[probe * plain.len() / PROBES]).collect();
        let busy = (0..nodes).filter(|node| !probes.contains(node)).collect();
        Self { nodes, pods_per_node, seed, probes, busy }
    }

    pub fn pods(&self) -> usize {
        self.nodes * self.pods_per_node
    }

    pub fn topologies(&self) -> usize {
        (0..self.nodes).filter(|&node| node::has_topology(node)).count()
    }

    /// Each has a namespace and a quota.
    fn teams(&self) -> usize {
        self.nodes / 20
    }

    fn rng(&self, draw: Draw, index: usize) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ ((draw as u64) << 56) ^ index as u64).fork()
    }

    /// A node, its report and whatever else is named after it.
    pub fn node_objects(&self, node: usize, now: Timestamp) -> impl Iterator<Item = Value> {
        let always = [self.node(node, now), self.report(node, Reading::Usual, now)];
        always.into_iter().chain(self.device(node)).chain(self.topology(node))
    }
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} nodes and {} pods", self.nodes, self.pods())
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn hex(rng: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| rng.digit(16)).collect()
}

pub fn uid(rng: &mut Rng) -> String {
    [8, 4, 4, 4, 12].map(|digits| hex(rng, digits)).join("-")
}

/// An address whose text is as long for any index.
fn address(network: u8, index: usize) -> String {
    format!("{network}.{}.{}.{}", 100 + index / 22_500 % 150, 100 + index / 150 % 150, 100 + index % 150)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_the_fleet() {
        let pod = |seed| Fleet::new(100, 30, seed).pod(7);
        assert_eq!(pod(1), pod(1));
        assert_ne!(pod(1), pod(2));
    }

    #[test]
    fn pods_are_as_large_as_in_production() {
        let fleet = Fleet::new(100, 30, 1);
        let total: usize = (0..200).map(|index| with_managed_fields(fleet.pod(index)).to_string().len()).sum();
        assert!((7_500..9_000).contains(&(total / 200)), "{} bytes a pod", total / 200);
    }
}
