//! Pod totals by quota label or namespace, so that a new quota takes over its pods with no pass over them.

use std::collections::{HashMap, HashSet};

use headroom_model::{
    gates::Gates,
    views::{Pod, quota::Quota},
};

use super::{accounts::Accounts, totals::Totals};
use crate::{Hierarchy, hierarchy::Membership, sums::Sign};

#[derive(Debug, Default)]
struct GroupTotals {
    totals: Totals,
    /// The account whose `own` includes it.
    account: Option<usize>,
}

#[derive(Debug, Default)]
pub struct PodTotals {
    groups: HashMap<Membership, GroupTotals>,
    /// Those that are new, or may belong to another quota now.
    unassigned: HashSet<Membership>,
}

impl PodTotals {
    pub fn apply(&mut self, sign: Sign, pod: &Pod, accounts: &mut Accounts, gates: Gates) {
        let group = Membership::of(pod);
        let total = self.groups.entry(group.clone()).or_insert_with(|| {
            self.unassigned.insert(group.clone());
            GroupTotals::default()
        });
        total.totals.apply_pod(sign, pod, gates);
        if let Some(at) = total.account {
            accounts.mark_dirty(at).own.apply_pod(sign, pod, gates);
        }
        if total.totals.is_empty() {
            self.groups.remove(&group);
        }
    }

    /// Marks the groups that this quota could take over or lose.
    pub fn mark_for_reassignment(&mut self, quota: &Quota) {
        let groups = Membership::candidates(quota).into_iter();
        self.unassigned.extend(groups.filter(|group| self.groups.contains_key(group)));
    }

    /// For when the accounts are rebuilt.
    pub fn forget_accounts(&mut self) {
        self.groups.values_mut().for_each(|total| total.account = None);
        self.unassigned.extend(self.groups.keys().cloned());
    }

    /// Takes the marked groups out of their accounts, which may be about to be removed.
    pub fn unassign(&mut self, accounts: &mut Accounts) {
        for group in &self.unassigned {
            if let Some(total) = self.groups.get_mut(group)
                && let Some(at) = total.account.take()
            {
                accounts.mark_dirty(at).own.apply(Sign::Minus, &total.totals);
            }
        }
    }

    /// Adds each unassigned group to the account of its quota.
    pub fn assign(&mut self, accounts: &mut Accounts, quotas: &Hierarchy, gates: Gates) {
        for group in std::mem::take(&mut self.unassigned) {
            let quota = quotas.quota_for(&group, gates);
            if let Some(total) = self.groups.get_mut(&group)
                && let Some(at) = quota.and_then(|name| accounts.position(name))
            {
                total.account = Some(at);
                accounts.mark_dirty(at).own.apply(Sign::Plus, &total.totals);
            }
        }
    }
}
