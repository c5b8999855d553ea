//! The usage of each pod in a NodeMetric. The names would be most of its size, so they have a view of their own.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, LazyLock},
};

use super::node_metric::Wire;
use crate::{Compute, DecodeError, Key, Kind, View, class::Class, kind};

/// What one pod or host application used. Packed, it takes 24 bytes with a [`PodId`], and not 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(2))]
pub struct Usage {
    pub class: Option<Class>,
    pub used: Compute,
}

impl Usage {
    /// One that the report gives no class counts as above.
    pub fn is_above_batch(&self) -> bool {
        self.class.is_none_or(|class| class > Class::Batch)
    }
}

/// A hash of a pod's key, which tells apart the pods of one node. The seed is random, so that nobody can choose names
/// that collide. An ID therefore means nothing to another process.
///
/// Its 48 bits fit in a `Pod`'s padding. A new pod meets the ID of one of 250 others on its node once in 10^12.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(2))]
pub struct PodId(u32, u16);

impl PodId {
    pub fn of(key: &str) -> Self {
        static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);
        let hash = HASHER.hash_one(key);
        Self(hash as u32, (hash >> 32) as u16)
    }
}

/// Sorted by ID, with each pod once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodUsages(Arc<[(PodId, Usage)]>);

impl PodUsages {
    pub fn position(&self, pod: PodId) -> Option<usize> {
        self.0.binary_search_by_key(&pod, |(id, _)| *id).ok()
    }

    pub fn of(&self, pod: PodId) -> Option<Usage> {
        self.position(pod).map(|at| self.0[at].1)
    }
}

/// Of several entries for one pod, the last one stays.
impl FromIterator<(PodId, Usage)> for PodUsages {
    fn from_iter<I: IntoIterator<Item = (PodId, Usage)>>(pods: I) -> Self {
        let mut pods = Vec::from_iter(pods);
        pods.reverse();
        pods.sort_by_key(|(id, _)| *id);
        pods.dedup_by_key(|(id, _)| *id);
        Self(pods.into())
    }
}

impl Deref for PodUsages {
    type Target = [(PodId, Usage)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The names of the pods in the last report that had a usage, which is the one that a `NodeMetric` keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportedPods(pub Option<BTreeMap<PodId, Key>>);

impl View for ReportedPods {
    const KIND: &'static Kind = kind::NODE_METRIC;
    const NAME: &'static str = "reported-pods";
    type Wire = Wire;

    fn project(_: &Key, wire: Wire) -> Result<Self, DecodeError> {
        Ok(Self(wire.pod_keys().map(|keys| keys.map(|key| (PodId::of(key.as_str()), key)).collect())))
    }

    fn inherit_from(self, previous: &Self) -> Self {
        Self(self.0.or_else(|| previous.0.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MilliCpu;

    #[test]
    fn a_pod_is_found_by_its_whole_key_and_its_last_entry_stays() {
        let using = |cpu| Usage { class: None, used: Compute { cpu: MilliCpu(cpu), ..Compute::default() } };
        let listed = [("a/bx", 1), ("ab/x", 2), ("é", 3), ("a/bx", 4)];
        let pods = PodUsages::from_iter(listed.map(|(key, cpu)| (PodId::of(key), using(cpu))));
        let found = ["a/bx", "ab/x", "é", "ab/bx"].map(|key| pods.of(PodId::of(key)));
        assert_eq!((pods.len(), found), (3, [Some(using(4)), Some(using(2)), Some(using(3)), None]));
    }
}
