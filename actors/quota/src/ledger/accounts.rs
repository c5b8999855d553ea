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
    pool::{Pool, credible},
    share::{Bid, divide},
    sums::Sign,
};

/// The main tree's root, the default quota and the system quota are the first accounts, and never close.
pub const MAIN: usize = 0;
pub const BESIDE_MAIN: [usize; 2] = [1, 2];

#[derive(Debug, Default)]
pub struct Accounts {
    pub accounts: Slab<Account>,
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
        let mut books = Self { guarantee_usage: gates.is_on(Gate::ElasticQuotaGuaranteeUsage), ..Self::default() };
        books.open(Account::new(ROOT, None, Role::Root));
        for name in [DEFAULT, SYSTEM] {
            books.open(Account { parent: Some(MAIN), depth: 1, ..Account::new(name, None, Role::BuiltIn) });
        }
        books
    }

    pub fn open(&mut self, account: Account) {
        self.by_name.insert(account.name.clone(), self.accounts.insert(account));
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    fn rank(&self, at: usize) -> (usize, usize) {
        (self.accounts[at].depth, at)
    }

    /// An account that is about to change, and must be added up again.
    pub fn touch(&mut self, at: usize) -> &mut Account {
        self.to_add_up.insert(self.rank(at));
        &mut self.accounts[at]
    }

    /// What is adrift has no share to divide.
    pub fn divide_again(&mut self, at: usize) {
        if self.accounts[at].role != Role::Adrift {
            self.to_divide.insert(self.rank(at));
        }
    }

    /// Drops the work that waits for an account, before it closes or changes depth.
    pub fn forget(&mut self, at: usize) {
        self.to_add_up.remove(&self.rank(at));
        self.to_divide.remove(&self.rank(at));
    }

    /// Takes a new view of a quota that has kept its parent and its tree.
    pub fn replace(&mut self, new: &Arc<Quota>) {
        let Some(at) = self.position(&new.name) else { return };
        let account = &mut self.accounts[at];
        let Some(old) = account.quota.as_mut().filter(|old| old.key == new.key) else { return };
        let old = mem::replace(old, new.clone());
        if (&old.min, &old.max, old.weight(), old.lends) != (&new.min, &new.max, new.weight(), new.lends)
            && let Some(parent) = self.touch(at).parent
        {
            self.divide_again(parent);
        }
    }

    /// Brings every figure up to date, and returns the accounts whose standing changed.
    pub fn settle(&mut self, offered: Resources) -> BTreeSet<usize> {
        let mut changed = BTreeSet::new();
        while let Some((_, at)) = self.to_add_up.pop_last() {
            self.add_up(at, &mut changed);
        }
        self.fill_pools(offered, &mut changed);
        while let Some((_, at)) = self.to_divide.pop_first() {
            self.divide_among_members(at, &mut changed);
        }
        changed
    }

    fn add_up(&mut self, at: usize, changed: &mut BTreeSet<usize>) {
        let account = &mut self.accounts[at];
        let (figures, passed) = account.add_up(self.guarantee_usage);
        if figures != account.figures {
            account.figures = figures;
            changed.insert(at);
        }
        let before = mem::take(&mut account.passed);
        if let Some(parent) = account.parent.filter(|_| before != passed) {
            let same_bid = before.tally.request == passed.tally.request && before.guaranteed == passed.guaranteed;
            if account.role == Role::Member && !same_bid {
                self.divide_again(parent);
            }
            let below = &mut self.touch(parent).below;
            below.apply(Sign::Minus, &before);
            below.apply(Sign::Plus, &passed);
        }
        self.accounts[at].passed = passed;
    }

    fn fill_pools(&mut self, offered: Resources, changed: &mut BTreeSet<usize>) {
        let add_credible = |sum: i64, amount| sum.saturating_add(credible(amount));
        let mut main = Pool { offered, ..Pool::default() };
        for at in BESIDE_MAIN {
            main.built_in_use.combine(&self.accounts[at].figures[Figure::Used], add_credible);
        }
        let mut pools = BTreeMap::new();
        for root in self.trees.values() {
            let mut quotas = self.branch(*root).filter_map(|at| self.accounts[at].quota.as_ref());
            let Some(head) = quotas.find(|quota| quota.place.is_root) else { continue };
            let offered = head.total.clone().unwrap_or_default();
            if !head.is_marked(IGNORE_DEFAULT_TREE_LABEL) {
                main.other_trees.combine(&offered, add_credible);
            }
            pools.insert(*root, Pool { offered, ..Pool::default() });
        }
        pools.insert(MAIN, main);
        for root in self.trees.values().chain(&[MAIN]) {
            let (old, new) = (self.pools.get(root), pools.get(root));
            if old != new {
                self.to_divide.insert(self.rank(*root));
            }
            // Having no pool is a fault of those at the top.
            if old.is_some() != new.is_some() {
                changed.extend(&self.accounts[*root].members);
            }
        }
        self.pools = pools;
    }

    /// What an account has of one resource for its members, and what each of them bids.
    pub fn table(&self, at: usize, resource: &str) -> (Option<i64>, Vec<Bid>) {
        let account = &self.accounts[at];
        let pool = match account.role {
            Role::Root => self.pools.get(&at).and_then(|pool| pool.total().get(resource)),
            _ => Some(account.figures[Figure::Runtime].amount(resource)),
        };
        (
            pool,
            account.members.iter().map(|member| self.accounts[*member].bid(resource, self.guarantee_usage)).collect(),
        )
    }

    fn divide_among_members(&mut self, at: usize, changed: &mut BTreeSet<usize>) {
        let members = self.accounts[at].members.clone();
        let mut wanted = BTreeSet::new();
        wanted.extend(members.iter().flat_map(|member| self.accounts[*member].wanted()));
        let mut divisions = Vec::new();
        for resource in wanted {
            let (pool, bids) = self.table(at, resource);
            divisions.push((resource.clone(), divide(pool, &bids).shares));
        }
        for (position, member) in members.into_iter().enumerate() {
            let amounts = divisions.iter().map(|(resource, shares)| (resource, shares[position].total));
            let amounts = amounts.filter(|(_, amount)| *amount != 0);
            let account = &mut self.accounts[member];
            if !account.figures[Figure::Runtime].iter().eq(amounts.clone()) {
                account.figures[Figure::Runtime] =
                    amounts.map(|(resource, amount)| (resource.as_str(), amount)).collect();
                changed.insert(member);
                if !account.members.is_empty() {
                    self.divide_again(member);
                }
            }
        }
    }
}
