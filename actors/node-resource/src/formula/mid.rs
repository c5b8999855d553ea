//! mid = min(reclaimable, unused) + unallocated × percent, or a fixed share of the capacity; at most the cap.

use headroom_model::{
    Percent,
    settings::{Colocation, MidMode},
};
use serde::Serialize;

use super::{Load, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct MidTerms<U> {
    pub capacity: U,
    pub base: MidBase<U>,
    pub cap: U,
    pub amount: U,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "mode", rename_all = "camelCase")]
pub enum MidBase<U> {
    Static(StaticTerms<U>),
    Usage(UsageTerms<U>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct StaticTerms<U> {
    pub percent: Percent,
    pub share: U,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageTerms<U> {
    pub reclaimable: U,
    /// Capacity less the node's use; zero if the report does not give that.
    pub unused: U,
    /// The smaller of the two, and at least zero.
    pub reclaimed: U,
    /// System use and the prod host applications.
    pub system: U,
    pub reserved: U,
    pub prod_requests: U,
    /// capacity − max(system, reserved) − prod requests, and at least zero.
    pub unallocated: U,
    pub percent: Percent,
    /// That percentage of what is unallocated.
    pub spare: U,
}

impl<U: Resource> MidTerms<U> {
    pub fn new(load: &Load, colocation: &Colocation) -> Self {
        let (lending, capacity, zero) = (U::lending(colocation), U::of(load.capacity), U::default());
        let (base, uncapped) = match colocation.mid_mode {
            MidMode::Static => {
                let share = capacity.times(lending.mid_static.ratio());
                (MidBase::Static(StaticTerms { percent: lending.mid_static, share }), share)
            }
            MidMode::Usage => {
                let reclaimable = U::of(load.prod_reclaimable);
                let unused = load.node_usage.map_or(zero, |used| capacity - U::of(used));
                let reclaimed = reclaimable.min(unused).max(zero);

                let (system, reserved) = (U::of(load.system_usage + load.prod_applications), U::of(load.reserved()));
                let prod_requests = load.pods.iter().map(|pod| U::of(pod.prod_request)).sum();
                let unallocated = (capacity - system.max(reserved) - prod_requests).max(zero);
                let percent = colocation.mid_unallocated;
                let spare = unallocated.times(percent.ratio());
                let terms = UsageTerms {
                    reclaimable,
                    unused,
                    reclaimed,
                    system,
                    reserved,
                    prod_requests,
                    unallocated,
                    percent,
                    spare,
                };
                (MidBase::Usage(terms), reclaimed + spare)
            }
        };
        let cap = capacity.times(lending.mid_threshold.ratio());
        Self { capacity, base, cap, amount: uncapped.min(cap).max(zero) }
    }
}
