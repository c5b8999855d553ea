//! Reads a settled ledger: each quota's figures, how its share arose, and what is wrong with it.

use std::{
    collections::BTreeSet,
    iter,
    sync::{Arc, LazyLock},
};

use headroom_model::{
    Key, Text,
    views::quota::{Figure, Figures, Problem, Quota},
};

use super::{
    Ledger, Role,
    books::{BESIDE_MAIN, MAIN},
};
use crate::{
    hierarchy::Misplaced,
    pool::{Pool, is_absurd},
    share::{Bid, Share, divide},
};

static NO_FIGURES: LazyLock<Figures> = LazyLock::new(Figures::default);

/// One quota as of the last [`Ledger::settle`].
#[derive(Clone, Copy)]
pub struct QuotaReport<'a> {
    pub name: &'a Text,
    /// `None` for a built-in quota that is not stored, such as the root above a separate tree.
    pub quota: Option<&'a Arc<Quota>>,
    pub role: Role,
    /// Zero for a root, and for the top of whatever is adrift.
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
    #[error("its {0} for {1:?} is beyond any cluster, and takes nothing from other quotas")]
    Absurd(&'static str, Text),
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
    pub bidders: usize,
    pub min_sum: i128,
    pub bid: Bid,
    pub share: Share,
    /// The rounds in which it still wanted more.
    pub rounds: Vec<RoundTerms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoundTerms {
    pub dealt: i64,
    pub bidders: usize,
    pub weight_sum: i128,
    pub offered: i64,
    pub taken: i64,
}

impl Ledger {
    /// Tree by tree and depth first, then whatever is adrift, then duplicates.
    pub fn reports(&self) -> impl Iterator<Item = QuotaReport<'_>> {
        let books = &self.books;
        let (duplicates, mut adrift): (Vec<_>, Vec<_>) =
            books.misplaced.iter().partition(|(_, why)| matches!(why, Misplaced::Duplicate(_)));
        adrift.sort_by_key(|(key, _)| key.name());
        let tops = books.accounts[MAIN].members.iter().chain(books.trees.values()).copied();
        let tops = tops.chain(adrift.into_iter().filter_map(|(key, _)| books.position(key.name())));
        let accounts = [MAIN].into_iter().chain(BESIDE_MAIN).chain(tops.flat_map(|top| books.branch(top)));
        let duplicates = duplicates.into_iter().filter_map(|(key, _)| self.report_of(key));
        accounts.map(|at| self.report_at(at)).chain(duplicates)
    }

    pub fn report(&self, name: &str) -> Option<QuotaReport<'_>> {
        self.books.position(name).map(|at| self.report_at(at))
    }

    /// The standing of one stored object, even if another has its name.
    pub fn report_of(&self, key: &Key) -> Option<QuotaReport<'_>> {
        let first = self.report(key.name())?;
        if first.quota.is_some_and(|quota| quota.key == *key) {
            return Some(first);
        }
        let quota = self.quotas.namesakes(key.name()).iter().find(|quota| quota.key == *key)?;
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
        let account = &self.books.accounts[at];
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
        self.ledger.books.accounts[self.at?].parent.map(|parent| self.ledger.report_at(parent))
    }

    /// The pool at the top of its tree.
    pub fn pool(&self) -> Option<&'a Pool> {
        let root = iter::successors(Some(*self), Self::parent).last()?;
        self.ledger.books.pools.get(&root.at?)
    }

    /// One entry for each resource that it limits or wants. Empty unless it is a [`Role::Member`].
    pub fn share_terms(&self) -> Vec<ShareTerms> {
        let books = &self.ledger.books;
        let (Some(at), Some(parent)) = (self.at, self.parent().and_then(|parent| parent.at)) else { return Vec::new() };
        let (Role::Member, Ok(position)) = (self.role, books.seat(parent, self.name)) else { return Vec::new() };
        let account = &books.accounts[at];
        let resources: BTreeSet<&Text> = account.max().iter().map(|(name, _)| name).chain(account.wanted()).collect();
        let terms = |resource: &Text| {
            let (pool, bids) = books.table(parent, resource);
            let division = divide(pool, &bids);
            let rounds = division.rounds.iter().filter_map(|round| {
                let hand = round.hands.iter().find(|hand| hand.bidder == position)?;
                let (dealt, bidders, weight_sum) = (round.dealt, round.hands.len(), round.weight_sum);
                Some(RoundTerms { dealt, bidders, weight_sum, offered: hand.offered, taken: hand.taken })
            });
            ShareTerms {
                resource: resource.clone(),
                pool,
                bidders: bids.len(),
                min_sum: division.min_sum,
                bid: bids[position],
                share: division.shares[position],
                rounds: rounds.collect(),
            }
        };
        resources.into_iter().map(terms).collect()
    }

    pub fn faults(&self) -> Vec<LedgerFault> {
        let Some(quota) = self.quota else { return Vec::new() };
        let mut faults =
            Vec::from_iter(self.ledger.books.misplaced.get(&quota.key).cloned().map(LedgerFault::Misplaced));
        faults.extend(quota.problems.iter().cloned().map(LedgerFault::Unreadable));
        for (field, list) in
            [("min", Some(&quota.min)), ("max", Some(&quota.max)), ("weight", quota.shared_weight.as_ref())]
        {
            let negative = list.into_iter().flat_map(|list| list.iter()).filter(|(_, amount)| *amount < 0);
            faults.extend(negative.map(|(name, _)| LedgerFault::Negative(field, name.clone())));
        }
        let above = quota.min.iter().filter(|(name, min)| quota.max.get(name).is_some_and(|max| *min > max));
        faults.extend(above.map(|(name, _)| LedgerFault::MinAboveMax(name.clone())));
        for (field, list) in [("min", Some(&quota.min)), ("total-resource", quota.total.as_ref())] {
            let absurd = list.into_iter().flat_map(|list| list.iter()).filter(|(_, amount)| is_absurd(*amount));
            faults.extend(absurd.map(|(name, _)| LedgerFault::Absurd(field, name.clone())));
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
