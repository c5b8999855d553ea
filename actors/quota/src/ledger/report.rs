//! Reads a computed ledger: each quota's figures, how its share arose, and what is wrong with it.

use std::{
    collections::BTreeSet,
    iter,
    sync::{Arc, LazyLock},
};

use headroom_model::{
    Key, Resources, Text,
    views::quota::{Figure, Figures, Problem, Quota},
};

use super::{
    Ledger, Role,
    accounts::{DEFAULT_AND_SYSTEM, MAIN},
};
use crate::{
    hierarchy::Misplaced,
    pool::{Pool, is_implausible},
    share::{Demand, Share, divide},
};

static NO_FIGURES: LazyLock<Figures> = LazyLock::new(Figures::default);

/// One quota as of the last [`Ledger::recompute`].
#[derive(Clone, Copy)]
pub struct QuotaReport<'a> {
    pub name: &'a Text,
    /// `None` for a built-in quota that is not stored, such as the root above a separate tree.
    pub quota: Option<&'a Arc<Quota>>,
    pub role: Role,
    /// Zero for a root, and for the top of an orphaned branch.
    pub depth: usize,
    /// Without the charges of pods that were admitted but not yet seen.
    pub figures: &'a Figures,
    ledger: &'a Ledger,
    at: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerFault {
    #[error("{0}")]
    Misplaced(Misplaced),
    #[error("{0}")]
    Unreadable(Problem),
    #[error("its {0} for {1:?} is negative, and counts as zero")]
    Negative(&'static str, Text),
    #[error("its min for {0:?} is above its max")]
    MinAboveMax(Text),
    #[error("its {0} for {1:?} is larger than any cluster, so it takes nothing from other quotas")]
    Implausible(&'static str, Text),
    #[error(
        "its shared-weight annotation lacks {0:?}, so it can borrow none of that; add it, or remove the annotation"
    )]
    Unweighted(Text),
    #[error("no quota in its tree is labelled is-root, so the tree has no pool and it gets its min at most")]
    NoPool,
    #[error("its request for {0:?} is too large to state, and is shown as the largest amount")]
    TooLarge(Text),
}

/// How one quota came by its share of one resource.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShareTerms {
    pub resource: Text,
    /// Its parent's share, or the tree's pool. `None` where no node offers the resource.
    pub pool: Option<i64>,
    /// The number of quotas that divide the pool, itself included.
    #[serde(rename = "bidders")]
    pub siblings: usize,
    pub min_sum: i128,
    #[serde(rename = "bid")]
    pub demand: Demand,
    pub share: Share,
    /// The rounds in which it still wanted more.
    pub rounds: Vec<RoundTerms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoundTerms {
    #[serde(rename = "dealt")]
    pub distributed: i64,
    #[serde(rename = "bidders")]
    pub siblings: usize,
    pub weight_sum: i128,
    pub offered: i64,
    pub taken: i64,
}

impl Ledger {
    /// Tree by tree and depth first, then orphaned branches, then duplicates.
    pub fn reports(&self) -> impl Iterator<Item = QuotaReport<'_>> {
        let accounts = &self.accounts;
        let (duplicates, mut orphaned): (Vec<_>, Vec<_>) =
            accounts.misplaced.iter().partition(|(_, why)| matches!(why, Misplaced::Duplicate(_)));
        orphaned.sort_by_key(|(key, _)| key.name());
        let tops = accounts.all[MAIN].children.iter().chain(accounts.trees.values()).copied();
        let tops = tops.chain(orphaned.into_iter().filter_map(|(key, _)| accounts.position(key.name())));
        let accounts = [MAIN].into_iter().chain(DEFAULT_AND_SYSTEM).chain(tops.flat_map(|top| accounts.branch(top)));
        let duplicates = duplicates.into_iter().filter_map(|(key, _)| self.report_of(key));
        accounts.map(|at| self.report_at(at)).chain(duplicates)
    }

    pub fn report(&self, name: &str) -> Option<QuotaReport<'_>> {
        self.accounts.position(name).map(|at| self.report_at(at))
    }

    /// The report of one stored object, even if another has its name.
    pub fn report_of(&self, key: &Key) -> Option<QuotaReport<'_>> {
        let first = self.report(key.name())?;
        if first.quota.is_some_and(|quota| quota.key == *key) {
            return Some(first);
        }
        let quota = self.quotas.with_name(key.name()).iter().find(|quota| quota.key == *key)?;
        Some(QuotaReport {
            quota: Some(quota),
            role: Role::Duplicate,
            depth: 0,
            figures: &NO_FIGURES,
            at: None,
            ..first
        })
    }

    fn report_at(&self, at: usize) -> QuotaReport<'_> {
        let account = &self.accounts.all[at];
        QuotaReport {
            name: &account.name,
            quota: account.quota.as_ref(),
            role: account.role,
            depth: account.depth,
            figures: &account.figures,
            ledger: self,
            at: Some(at),
        }
    }
}

impl<'a> QuotaReport<'a> {
    pub fn parent(&self) -> Option<Self> {
        self.ledger.accounts.all[self.at?].parent.map(|parent| self.ledger.report_at(parent))
    }

    /// The pool at the top of its tree.
    pub fn pool(&self) -> Option<&'a Pool> {
        let root = iter::successors(Some(*self), Self::parent).last()?;
        self.ledger.accounts.pools.get(&root.at?)
    }

    /// One entry for each resource that it limits or wants. Empty unless it is a [`Role::Member`].
    pub fn share_terms(&self) -> Vec<ShareTerms> {
        let accounts = &self.ledger.accounts;
        let (Some(at), Some(parent)) = (self.at, self.parent().and_then(|parent| parent.at)) else { return Vec::new() };
        let (Role::Member, Ok(position)) = (self.role, accounts.child_index(parent, self.name)) else {
            return Vec::new();
        };
        let account = &accounts.all[at];
        let resources: BTreeSet<&Text> = account.max().iter().map(|(name, _)| name).chain(account.wanted()).collect();
        let terms = |resource: &Text| {
            let (pool, demands) = accounts.demands(parent, resource);
            let division = divide(pool, &demands);
            let rounds = division.rounds.iter().filter_map(|round| {
                let grant = round.grants.iter().find(|grant| grant.sibling == position)?;
                let (distributed, siblings, weight_sum) = (round.distributed, round.grants.len(), round.weight_sum);
                Some(RoundTerms { distributed, siblings, weight_sum, offered: grant.offered, taken: grant.taken })
            });
            ShareTerms {
                resource: resource.clone(),
                pool,
                siblings: demands.len(),
                min_sum: division.min_sum,
                demand: demands[position],
                share: division.shares[position],
                rounds: rounds.collect(),
            }
        };
        resources.into_iter().map(terms).collect()
    }

    pub fn faults(&self) -> Vec<LedgerFault> {
        let Some(quota) = self.quota else { return Vec::new() };
        let mut faults =
            Vec::from_iter(self.ledger.accounts.misplaced.get(&quota.key).cloned().map(LedgerFault::Misplaced));
        faults.extend(quota.problems.iter().cloned().map(LedgerFault::Unreadable));
        let none = Resources::default();
        let [weight, total] = [&quota.shared_weight, &quota.total].map(|list| list.as_ref().unwrap_or(&none));
        for (field, list) in [("min", &quota.min), ("max", &quota.max), ("weight", weight)] {
            faults.extend(list.iter().filter(|it| it.1 < 0).map(|it| LedgerFault::Negative(field, it.0.clone())));
        }
        let above = quota.min.iter().filter(|(name, min)| quota.max.get(name).is_some_and(|max| *min > max));
        faults.extend(above.map(|(name, _)| LedgerFault::MinAboveMax(name.clone())));
        for (field, list) in [("min", &quota.min), ("total-resource", total)] {
            let implausible = list.iter().filter(|(_, amount)| is_implausible(*amount));
            faults.extend(implausible.map(|(name, _)| LedgerFault::Implausible(field, name.clone())));
        }
        if self.role == Role::Member {
            faults.extend(quota.unweighted().cloned().map(LedgerFault::Unweighted));
        }
        if self.role == Role::Member && self.depth == 1 && self.pool().is_none() {
            faults.push(LedgerFault::NoPool);
        }
        let saturated = self.figures[Figure::Request].iter().filter(|(_, amount)| *amount == i64::MAX);
        faults.extend(saturated.map(|(name, _)| LedgerFault::TooLarge(name.clone())));
        faults
    }
}
