//! The totals that pods add to a quota, and a quota to its parent.

use headroom_model::{Resources, gates::Gates, views::Pod};

use crate::sums::{Sign, Sums};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub request: Sums,
    pub used: Sums,
    pub non_preemptible_request: Sums,
    pub non_preemptible_used: Sums,
}

impl Totals {
    pub fn apply_pod(&mut self, sign: Sign, pod: &Pod, gates: Gates) {
        let requests = pod.quota_requests(gates);
        let (bound, non_preemptible) = (pod.node.is_some(), !pod.preemptible);
        for (sums, counts) in self.parts_mut().into_iter().zip([true, bound, non_preemptible, non_preemptible && bound])
        {
            if counts {
                sums.apply(sign, requests.iter());
            }
        }
    }

    pub fn apply(&mut self, sign: Sign, other: &Self) {
        for (ours, theirs) in self.parts_mut().into_iter().zip(other.parts()) {
            ours.apply(sign, theirs.iter());
        }
    }

    /// Only the resources that `keys` names.
    pub fn within(&self, keys: &Resources) -> Self {
        let mut kept = Self::default();
        for (kept, all) in kept.parts_mut().into_iter().zip(self.parts()) {
            kept.apply(Sign::Plus, all.iter().filter(|(name, _)| keys.get(name).is_some()));
        }
        kept
    }

    pub fn is_empty(&self) -> bool {
        self.parts().into_iter().all(Sums::is_empty)
    }

    fn parts(&self) -> [&Sums; 4] {
        [&self.request, &self.used, &self.non_preemptible_request, &self.non_preemptible_used]
    }

    fn parts_mut(&mut self) -> [&mut Sums; 4] {
        [&mut self.request, &mut self.used, &mut self.non_preemptible_request, &mut self.non_preemptible_used]
    }
}
