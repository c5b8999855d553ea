//! Every quota's figures, kept current as pods, nodes and quotas change.

mod account;
mod books;
mod standing;
mod tally;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use headroom_model::{
    Key, Text,
    gates::Gates,
    views::{Node, Pod, pod::Phase, quota::Quota},
};

pub use self::{
    account::Role,
    standing::{Fault, RoundTerms, ShareTerms, Standing},
};
use self::{books::Books, tally::Tally};
use crate::{
    Hierarchy,
    pool::{Supply, offered_by},
    sums::{Sign, signed},
};

/// Changes are only noted as they come. [`Ledger::settle`] then does the work once for all of them: it adds up along
/// the paths from the changed quotas to the root, and divides again only where a bid or a pool changed.
#[derive(Debug)]
pub struct Ledger {
    gates: Gates,
    quotas: Hierarchy,
    nodes: Supply,
    /// Pods, totalled by all that decides their quota. So a new quota takes its pods over without seeing them.
    by_label: HashMap<Text, Tally>,
    by_namespace: HashMap<Text, Tally>,
    books: Books,
    /// A quota has come, gone or moved since the books were opened.
    rearranged: bool,
}

impl Ledger {
    pub fn new(gates: Gates) -> Self {
        Self {
            gates,
            quotas: Hierarchy::default(),
            nodes: Supply::default(),
            by_label: HashMap::new(),
            by_namespace: HashMap::new(),
            books: Books::default(),
            rearranged: true,
        }
    }

    /// The settled ledger of a whole cluster.
    pub fn of<'a>(
        nodes: impl IntoIterator<Item = &'a Node>,
        pods: impl IntoIterator<Item = &'a Pod>,
        quotas: impl IntoIterator<Item = Arc<Quota>>,
        gates: Gates,
    ) -> Self {
        let mut ledger = Self { quotas: quotas.into_iter().collect(), ..Self::new(gates) };
        nodes.into_iter().for_each(|node| ledger.node_changed(None, Some(node)));
        pods.into_iter().for_each(|pod| ledger.pod_changed(None, Some(pod)));
        ledger.settle();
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
            let namespace = pod.key.namespace().unwrap_or_default();
            let (totals, name) = match &pod.quota {
                Some(label) => (&mut self.by_label, label.clone()),
                None => (&mut self.by_namespace, namespace.into()),
            };
            let total = totals.entry(name.clone()).or_default();
            total.apply_pod(sign, pod, self.gates);
            if total.is_empty() {
                totals.remove(&name);
            }
            if !self.rearranged
                && let Some(quota) = self.quotas.quota_of(pod.quota.as_deref(), namespace, self.gates)
                && let Some(account) = self.books.touch(quota)
            {
                account.own.apply_pod(sign, pod, self.gates);
            }
        }
    }

    pub fn quota_changed(&mut self, key: &Key, new: Option<Arc<Quota>>) {
        match (self.quotas.set(key, new.clone()), new) {
            (Some(old), Some(new)) if old.place == new.place => self.books.replace(&new),
            _ => self.rearranged = true,
        }
    }

    /// Returns the stored quotas whose standing may have changed.
    pub fn settle(&mut self) -> Vec<Key> {
        if !self.rearranged {
            let changed = self.books.settle(self.nodes.total());
            return changed
                .into_iter()
                .filter_map(|at| Some(self.books.accounts[at].quota.as_ref()?.key.clone()))
                .collect();
        }
        self.rearranged = false;
        self.books = Books::open(&self.quotas, self.gates);
        let labelled = self.by_label.iter().map(|(label, total)| (Some(label.as_str()), "", total));
        let others = self.by_namespace.iter().map(|(namespace, total)| (None, namespace.as_str(), total));
        for (label, namespace, total) in labelled.chain(others) {
            if let Some(account) =
                self.quotas.quota_of(label, namespace, self.gates).and_then(|name| self.books.touch(name))
            {
                account.own.apply(Sign::Plus, total);
            }
        }
        self.books.settle(self.nodes.total());
        self.standings().filter_map(|standing| Some(standing.quota?.key.clone())).collect()
    }
}
