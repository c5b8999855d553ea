//! The accounts of the quotas: totals flow up them, and shares flow down.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use headroom_model::{
    Key, Resources, Text,
    gates::{Gate, Gates},
    views::quota::{DEFAULT, Figure, IGNORE_DEFAULT_TREE_LABEL, Quota, ROOT, SYSTEM},
};
use slab::Slab;

use super::account::{Account, Role};
use crate::{
    hierarchy::Misplaced,
    pool::{Pool, sanitized},
    share::{Demand, divide},
    sums::Sign,
};

/// The main tree's root, the default quota and the system quota are the first accounts, and are never removed.
pub const MAIN: usize = 0;
pub const DEFAULT_AND_SYSTEM: [usize; 2] = [1, 2];

#[derive(Debug, Default)]
pub struct Accounts {
    pub all: Slab<Account>,
    pub misplaced: BTreeMap<Key, Misplaced>,
    pub by_name: HashMap<Text, usize>,
    /// The root of each separate tree, by its id.
    pub trees: BTreeMap<Text, usize>,
    /// By the position of the tree's root.
    pub pools: BTreeMap<usize, Pool>,
    pub guarantee_usage: bool,
    /// These two hold each account's depth and position, so that parents sort before their children.
    to_add_up: BTreeSet<(usize, usize)>,
    to_divide: BTreeSet<(usize, usize)>,
}

impl Accounts {
    pub fn new(gates: Gates) -> Self {
        let mut accounts = Self { guarantee_usage: gates.is_on(Gate::ElasticQuotaGuaranteeUsage), ..Self::default() };
        accounts.insert(Account::new(ROOT, None, Role::Root));
        for name in [DEFAULT, SYSTEM] {
            accounts.insert(Account { parent: Some(MAIN), depth: 1, ..Account::new(name, None, Role::BuiltIn) });
        }
        accounts
    }

    pub fn insert(&mut self, account: Account) {
        self.by_name.insert(account.name.clone(), self.all.insert(account));
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    fn rank(&self, at: usize) -> (usize, usize) {
        (self.all[at].depth, at)
    }

    /// Returns the account, and queues it to be added up again.
    pub fn mark_dirty(&mut self, at: usize) -> &mut Account {
        self.to_add_up.insert(self.rank(at));
        &mut self.all[at]
    }

    /// An orphaned quota has no share to divide.
    pub fn divide_again(&mut self, at: usize) {
        if self.all[at].role != Role::Orphaned {
            self.to_divide.insert(self.rank(at));
        }
    }

    /// Drops the work queued for an account, before it is removed or changes depth.
    pub fn cancel_work(&mut self, at: usize) {
        self.to_add_up.remove(&self.rank(at));
        self.to_divide.remove(&self.rank(at));
    }

    /// Takes a new view of a quota that has kept its parent and its tree.
    pub fn replace(&mut self, new: &Arc<Quota>) {
        let Some(at) = self.position(&new.name) else { return };
        let account = &mut self.all[at];
        let Some(old) = account.quota.as_mut().filter(|old| old.key == new.key) else { return };
        let old = mem::replace(old, new.clone());
        if (&old.min, &old.max, old.weight(), old.lends) != (&new.min, &new.max, new.weight(), new.lends)
            && let Some(parent) = self.mark_dirty(at).parent
        {
            self.divide_again(parent);
        }
    }

    /// Brings every figure up to date, and returns the accounts that changed.
    pub fn recompute(&mut self, offered: Resources) -> BTreeSet<usize> {
        let mut changed = BTreeSet::new();
        while let Some((_, at)) = self.to_add_up.pop_last() {
            self.add_up(at, &mut changed);
        }
        self.fill_pools(offered, &mut changed);
        while let Some((_, at)) = self.to_divide.pop_first() {
            self.divide_among_children(at, &mut changed);
        }
        changed
    }

    fn add_up(&mut self, at: usize, changed: &mut BTreeSet<usize>) {
        let account = &mut self.all[at];
        let (figures, contribution) = account.add_up(self.guarantee_usage);
        if figures != account.figures {
            account.figures = figures;
            changed.insert(at);
        }
        let before = mem::take(&mut account.contribution);
        if let Some(parent) = account.parent.filter(|_| before != contribution) {
            let same_demand =
                before.totals.request == contribution.totals.request && before.guaranteed == contribution.guaranteed;
            if account.role == Role::Member && !same_demand {
                self.divide_again(parent);
            }
            let from_children = &mut self.mark_dirty(parent).from_children;
            from_children.apply(Sign::Minus, &before);
            from_children.apply(Sign::Plus, &contribution);
        }
        self.all[at].contribution = contribution;
    }

    fn fill_pools(&mut self, offered: Resources, changed: &mut BTreeSet<usize>) {
        let add_sanitized = |sum: i64, amount| sum.saturating_add(sanitized(amount));
        let mut main = Pool { offered, ..Pool::default() };
        for at in DEFAULT_AND_SYSTEM {
            main.built_in_use.combine(&self.all[at].figures[Figure::Used], add_sanitized);
        }
        let mut pools = BTreeMap::new();
        for root in self.trees.values() {
            let mut quotas = self.branch(*root).filter_map(|at| self.all[at].quota.as_ref());
            let Some(head) = quotas.find(|quota| quota.place.is_root) else { continue };
            let offered = head.total.clone().unwrap_or_default();
            if !head.is_marked(IGNORE_DEFAULT_TREE_LABEL) {
                main.other_trees.combine(&offered, add_sanitized);
            }
            pools.insert(*root, Pool { offered, ..Pool::default() });
        }
        pools.insert(MAIN, main);
        for root in self.trees.values().chain(&[MAIN]) {
            let (old, new) = (self.pools.get(root), pools.get(root));
            if old != new {
                self.to_divide.insert(self.rank(*root));
            }
            // A missing pool is reported on the tree's top-level quotas.
            if old.is_some() != new.is_some() {
                changed.extend(&self.all[*root].children);
            }
        }
        self.pools = pools;
    }

    /// How much of one resource an account can divide, and each child's demand for it.
    pub fn demands(&self, at: usize, resource: &str) -> (Option<i64>, Vec<Demand>) {
        let account = &self.all[at];
        let pool = match account.role {
            Role::Root => self.pools.get(&at).and_then(|pool| pool.total().get(resource)),
            _ => Some(account.figures[Figure::Runtime].amount(resource)),
        };
        (pool, account.children.iter().map(|child| self.all[*child].demand(resource, self.guarantee_usage)).collect())
    }

    fn divide_among_children(&mut self, at: usize, changed: &mut BTreeSet<usize>) {
        let children = self.all[at].children.clone();
        let mut wanted = BTreeSet::new();
        wanted.extend(children.iter().flat_map(|child| self.all[*child].wanted()));
        let mut divisions = Vec::new();
        for resource in wanted {
            let (pool, demands) = self.demands(at, resource);
            divisions.push((resource.clone(), divide(pool, &demands).shares));
        }
        for (position, child) in children.into_iter().enumerate() {
            let amounts = divisions.iter().map(|(resource, shares)| (resource, shares[position].total));
            let amounts = amounts.filter(|(_, amount)| *amount != 0);
            let account = &mut self.all[child];
            if !account.figures[Figure::Runtime].iter().eq(amounts.clone()) {
                account.figures[Figure::Runtime] =
                    amounts.map(|(resource, amount)| (resource.as_str(), amount)).collect();
                changed.insert(child);
                if !account.children.is_empty() {
                    self.divide_again(child);
                }
            }
        }
    }
}
