//! Pods, totalled by all that decides their quota. So a new quota takes its pods over without seeing them.

use std::collections::{HashMap, HashSet};

use headroom_model::{
    Text,
    gates::Gates,
    views::{Pod, quota::Quota},
};

use super::{books::Accounts, tally::Tally};
use crate::{Hierarchy, sums::Sign};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Group {
    Labelled(Text),
    /// The pods of a namespace that have no quota label.
    In(Text),
}

#[derive(Debug, Default)]
struct Total {
    tally: Tally,
    /// The account whose `own` includes it.
    account: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Groups {
    totals: HashMap<Group, Total>,
    /// Those that are new, or may belong to another quota now.
    in_doubt: HashSet<Group>,
}

impl Groups {
    pub fn apply(&mut self, sign: Sign, pod: &Pod, books: &mut Accounts, gates: Gates) {
        let by_namespace = || Group::In(pod.key.namespace().unwrap_or_default().into());
        let group = pod.quota.clone().map_or_else(by_namespace, Group::Labelled);
        let total = self.totals.entry(group.clone()).or_insert_with(|| {
            self.in_doubt.insert(group.clone());
            Total::default()
        });
        total.tally.apply_pod(sign, pod, gates);
        if let Some(at) = total.account {
            books.touch(at).own.apply_pod(sign, pod, gates);
        }
        if total.tally.is_empty() {
            self.totals.remove(&group);
        }
    }

    /// Puts in doubt the pods that this quota could claim.
    pub fn reconsider(&mut self, quota: &Quota) {
        let namespaces = quota.place.namespaces.iter().chain([&quota.name]).cloned().map(Group::In);
        let groups = namespaces.chain([Group::Labelled(quota.name.clone())]);
        self.in_doubt.extend(groups.filter(|group| self.totals.contains_key(group)));
    }

    /// For new books.
    pub fn forget_accounts(&mut self) {
        self.totals.values_mut().for_each(|total| total.account = None);
        self.in_doubt.extend(self.totals.keys().cloned());
    }

    /// Takes those in doubt out of their accounts, which may be about to close.
    pub fn withdraw(&mut self, books: &mut Accounts) {
        for group in &self.in_doubt {
            if let Some(total) = self.totals.get_mut(group)
                && let Some(at) = total.account.take()
            {
                books.touch(at).own.apply(Sign::Minus, &total.tally);
            }
        }
    }

    /// Puts what was withdrawn, and what is new, where it belongs.
    pub fn deposit(&mut self, books: &mut Accounts, quotas: &Hierarchy, gates: Gates) {
        for group in std::mem::take(&mut self.in_doubt) {
            let quota = match &group {
                Group::Labelled(label) => quotas.quota_of(Some(label), "", gates),
                Group::In(namespace) => quotas.quota_of(None, namespace, gates),
            };
            if let Some(total) = self.totals.get_mut(&group)
                && let Some(at) = quota.and_then(|name| books.position(name))
            {
                total.account = Some(at);
                books.touch(at).own.apply(Sign::Plus, &total.tally);
            }
        }
    }
}
