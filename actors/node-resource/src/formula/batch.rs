//! batch = capacity − margin − max(system, reserved) − pods, at least zero and at most the cap.

use headroom_model::{
    Compute, Percent,
    settings::{Colocation, Policy},
};
use serde::Serialize;

use super::{Holder, Load, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchTerms<U> {
    pub policy: Policy,
    pub capacity: U,
    /// What the reclaim threshold keeps back. Negative above 100%.
    pub margin: U,
    /// System use and the host applications above batch; zero under the policy `request`.
    pub system: U,
    pub reserved: U,
    pub pods: U,
    /// Before the cap and the floor.
    pub left: U,
    pub cap: Option<U>,
    pub amount: U,
}

/// Where batch work would run.
#[derive(Clone, Copy, Debug)]
pub enum Room {
    Node,
    Zone { index: usize, of: usize, capacity: Compute },
}

impl<U: Side> BatchTerms<U> {
    pub fn new(load: &Load, colocation: &Colocation, room: Room) -> Self {
        let lending = U::lending(colocation);
        let policy = lending.policy;
        let capacity = U::of(if let Room::Zone { capacity, .. } = room { capacity } else { load.capacity });
        let margin = capacity.times(Percent(100_i64.saturating_sub(lending.reclaim_threshold.0)).ratio());
        let system = match policy {
            Policy::Request => U::default(),
            _ => room.share([(U::of(load.system_usage + load.prod_applications + load.mid_applications), None)]),
        };
        let reserved = room.share([(U::of(load.reserved()), None)]);
        let pods = room.share(load.holders.iter().map(|holder| (holder.holds::<U>(policy).0, Some(holder))));
        let cap = lending.batch_threshold.map(|threshold| capacity.times(threshold.ratio()));

        let left = capacity - margin - system.max(reserved) - pods;
        let amount = cap.map_or(left, |cap| left.min(cap)).max(U::default());
        Self { policy, capacity, margin, system, reserved, pods, left, cap, amount }
    }
}

impl Room {
    /// The part of these amounts that falls here, rounded up. A pod weighs evenly on the zones that it is pinned
    /// to, and anything else on all of them.
    fn share<'a, U: Side>(self, amounts: impl IntoIterator<Item = (U, Option<&'a Holder>)>) -> U {
        let amounts = amounts.into_iter();
        let Self::Zone { index, of, .. } = self else { return amounts.map(|(amount, _)| amount).sum() };
        let divide = |parts: i128, by: i128| (parts + by - 1).div_euclid(by);
        let parts = amounts.map(|(amount, holder)| {
            let listed = holder.and_then(|holder| holder.zones.as_deref()).into_iter().flatten();
            let pinned = listed.filter_map(|zone| usize::try_from(*zone).ok()).filter(|zone| *zone < of);
            let among = match pinned.clone().count() {
                0 => of,
                count if pinned.clone().any(|zone| zone == index) => count,
                _ => return 0,
            };
            divide(i128::from(amount.count()) * U::PARTS, among as i128)
        });
        U::new(divide(parts.sum(), U::PARTS).try_into().unwrap_or(i64::MAX))
    }
}
