//! Every quota's figures, kept current as pods, nodes and quotas change.

mod account;
mod accounts;
mod pods;
mod report;
#[cfg(test)]
mod tests;
mod totals;
mod tree;

use std::{
    collections::BTreeSet,
    mem,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use headroom_model::{
    Key,
    gates::Gates,
    views::{Node, Pod, pod::Phase, quota::Quota},
};

pub use self::{
    account::Role,
    report::{LedgerFault, QuotaReport, RoundTerms, ShareTerms},
};
use self::{accounts::Accounts, pods::PodTotals};
use crate::{
    Hierarchy,
    pool::{Supply, offered_by},
    sums::signed,
};

/// Changes are only recorded as they come. [`Ledger::recompute`] then applies them together: it adds up along the paths
/// from the changed quotas to the root, and divides again only where a demand or a pool changed.
#[derive(Debug)]
pub struct Ledger {
    gates: Gates,
    quotas: Hierarchy,
    nodes: Supply,
    pods: PodTotals,
    accounts: Accounts,
    /// The quotas that were created, deleted or moved since the last recompute.
    moved: BTreeSet<Key>,
}

impl Ledger {
    pub fn new(gates: Gates) -> Self {
        Self {
            gates,
            quotas: Hierarchy::default(),
            nodes: Supply::default(),
            pods: PodTotals::default(),
            accounts: Accounts::new(gates),
            moved: BTreeSet::new(),
        }
    }

    /// The computed ledger of a whole cluster.
    pub fn of<'a>(
        nodes: impl IntoIterator<Item = &'a Node>,
        pods: impl IntoIterator<Item = &'a Pod>,
        quotas: impl IntoIterator<Item = Arc<Quota>>,
        gates: Gates,
    ) -> Self {
        let mut ledger = Self::new(gates);
        quotas.into_iter().for_each(|quota| ledger.quota_changed(&quota.key.clone(), Some(quota)));
        nodes.into_iter().for_each(|node| ledger.node_changed(None, Some(node)));
        pods.into_iter().for_each(|pod| ledger.pod_changed(None, Some(pod)));
        ledger.recompute();
        ledger
    }

    pub fn quotas(&self) -> &Hierarchy {
        &self.quotas
    }

    pub fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) {
        signed(old, new).for_each(|(sign, node)| self.nodes.apply(sign, &offered_by(node)));
    }

    pub fn pod_changed(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        for (sign, pod) in signed(old, new).filter(|(_, pod)| pod.phase != Phase::Finished) {
            self.pods.apply(sign, pod, &mut self.accounts, self.gates);
        }
    }

    pub fn quota_changed(&mut self, key: &Key, new: Option<Arc<Quota>>) {
        let before = self.quotas.get(key.name()).cloned();
        match (self.quotas.set(key, new.clone()), new) {
            (Some(old), Some(new)) if (&old.place.parent, &old.place.tree) == (&new.place.parent, &new.place.tree) => {
                self.accounts.replace(&new);
            }
            _ => _ = self.moved.insert(key.clone()),
        }
        let after = self.quotas.get(key.name());
        if self.moved.contains(key) || before.as_ref().map(|quota| &quota.place) != after.map(|quota| &quota.place) {
            before.iter().chain(after).for_each(|quota| self.pods.mark_for_reassignment(quota));
        }
    }

    /// Returns the stored quotas whose figures, role or faults may have changed.
    pub fn recompute(&mut self) -> BTreeSet<Key> {
        catch_unwind(AssertUnwindSafe(|| self.apply_changes())).unwrap_or_else(|panic| {
            // Half-updated accounts must not be published, so the next recompute rebuilds them.
            self.accounts = Accounts::new(self.gates);
            self.pods.forget_accounts();
            let stored = self.quotas.iter().flat_map(|quota| self.quotas.with_name(&quota.name));
            self.moved = stored.map(|quota| quota.key.clone()).collect();
            resume_unwind(panic)
        })
    }

    fn apply_changes(&mut self) -> BTreeSet<Key> {
        self.pods.unassign(&mut self.accounts);
        let mut keys = self.accounts.rearrange(&self.quotas, &mem::take(&mut self.moved), self.gates);
        self.pods.assign(&mut self.accounts, &self.quotas, self.gates);
        let changed = self.accounts.recompute(self.nodes.total());
        keys.extend(changed.into_iter().filter_map(|at| Some(self.accounts.all[at].quota.as_ref()?.key.clone())));
        keys
    }
}
