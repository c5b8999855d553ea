//! The accounts of one arrangement of quotas: totals flow up them, and shares flow down.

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

use super::account::{Account, Role};
use crate::{
    hierarchy::{Hierarchy, Misplaced},
    pool::{Pool, credible},
    share::{Bid, divide},
    sums::Sign,
};

/// The main tree's root is the first account.
const MAIN: usize = 0;

#[derive(Debug, Default)]
pub struct Books {
    /// Depth first, so a parent always comes before its children.
    pub accounts: Vec<Account>,
    pub misplaced: BTreeMap<Key, Misplaced>,
    by_name: HashMap<Text, usize>,
    /// By the position of the tree's root.
    pub pools: BTreeMap<usize, Pool>,
    /// For each separate tree's root, the account whose `total-resource` is the pool.
    heads: BTreeMap<usize, usize>,
    pub guarantee_usage: bool,
    to_add_up: BTreeSet<usize>,
    to_divide: BTreeSet<usize>,
}

impl Books {
    /// Opens an empty account for every quota.
    pub fn open(quotas: &Hierarchy, gates: Gates) -> Self {
        let guarantee_usage = gates.is_on(Gate::ElasticQuotaGuaranteeUsage);
        let mut books = Self { misplaced: quotas.misplaced(gates), guarantee_usage, ..Self::default() };
        books.push(ROOT.into(), quotas.get(ROOT), Role::Root, None);
        for name in [DEFAULT, SYSTEM] {
            books.push(name.into(), quotas.get(name), Role::BuiltIn, Some(MAIN));
        }

        let mut trees = BTreeMap::<_, Vec<_>>::new();
        for quota in quotas.children(ROOT).filter(|quota| !quota.is_built_in()) {
            trees
                .entry(quota.place.tree.as_ref().filter(|_| gates.is_on(Gate::MultiQuotaTree)))
                .or_default()
                .push(quota);
        }
        for (tree, tops) in trees {
            let root = tree.map_or(MAIN, |_| books.push(ROOT.into(), None, Role::Root, None));
            for top in tops {
                books.push_branch(quotas, top, Role::Member, Some(root));
            }
            let is_head = |at: &usize| books.accounts[*at].quota.as_ref().is_some_and(|quota| quota.place.is_root);
            if let Some(head) = (root..books.accounts.len()).find(is_head).filter(|_| root != MAIN) {
                books.heads.insert(root, head);
            }
        }
        for top in quotas.iter() {
            if books.misplaced.contains_key(&top.key) {
                books.push_branch(quotas, top, Role::Adrift, None);
            }
        }
        books
    }

    fn push_branch(&mut self, quotas: &Hierarchy, top: &Arc<Quota>, role: Role, parent: Option<usize>) {
        let mut waiting = vec![(top, parent)];
        while let Some((quota, parent)) = waiting.pop() {
            let at = self.push(quota.name.clone(), Some(quota), role, parent);
            let first = waiting.len();
            let children = quotas.children(&quota.name);
            let placed = children.filter(|child| !child.is_built_in() && !self.misplaced.contains_key(&child.key));
            waiting.extend(placed.map(|child| (child, Some(at))));
            waiting[first..].reverse();
        }
    }

    fn push(&mut self, name: Text, quota: Option<&Arc<Quota>>, role: Role, parent: Option<usize>) -> usize {
        let at = self.accounts.len();
        if let Some(parent) = parent.filter(|_| role == Role::Member) {
            self.accounts[parent].members.push(at);
        }
        self.by_name.entry(name.clone()).or_insert(at);
        self.to_add_up.insert(at);
        self.accounts.push(Account {
            name,
            quota: quota.cloned(),
            role,
            parent,
            depth: parent.map_or(0, |parent| self.accounts[parent].depth + 1),
            members: Vec::new(),
            own: Default::default(),
            below: Default::default(),
            passed: Default::default(),
            figures: Default::default(),
        });
        at
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// An account whose pods are about to change.
    pub fn touch(&mut self, name: &str) -> Option<&mut Account> {
        let at = self.position(name)?;
        self.to_add_up.insert(at);
        Some(&mut self.accounts[at])
    }

    /// Takes a new view of a quota that has kept its place.
    pub fn replace(&mut self, new: &Arc<Quota>) {
        let Some(at) = self.position(&new.name) else { return };
        let account = &mut self.accounts[at];
        let Some(old) = account.quota.as_mut().filter(|old| old.key == new.key) else { return };
        if (&old.min, &old.max, old.weight(), old.lends) != (&new.min, &new.max, new.weight(), new.lends) {
            self.to_add_up.insert(at);
            self.to_divide.extend(account.parent);
        }
        *old = new.clone();
    }

    /// Brings every figure up to date, and returns the accounts in which one changed.
    pub fn settle(&mut self, offered: Resources) -> BTreeSet<usize> {
        let mut changed = BTreeSet::new();
        while let Some(at) = self.to_add_up.pop_last() {
            self.add_up(at, &mut changed);
        }
        self.fill_pools(offered);
        while let Some(at) = self.to_divide.pop_first() {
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
        let before = mem::replace(&mut account.passed, passed);
        let Some(parent) = account.parent.filter(|_| before != account.passed) else { return };
        let (earlier, later) = self.accounts.split_at_mut(at);
        let (below, account) = (&mut earlier[parent].below, &later[0]);
        below.apply(Sign::Minus, &before);
        below.apply(Sign::Plus, &account.passed);
        self.to_add_up.insert(parent);
        let same_bid =
            before.tally.request == account.passed.tally.request && before.guaranteed == account.passed.guaranteed;
        if account.role == Role::Member && !same_bid {
            self.to_divide.insert(parent);
        }
    }

    fn fill_pools(&mut self, offered: Resources) {
        let add_credible = |sum: i64, amount| sum.saturating_add(credible(amount));
        let mut main = Pool { offered, ..Pool::default() };
        for at in [DEFAULT, SYSTEM].into_iter().filter_map(|name| self.position(name)) {
            main.built_in_use.combine(&self.accounts[at].figures[Figure::Used], add_credible);
        }
        let mut pools = BTreeMap::new();
        for (root, head) in &self.heads {
            let Some(head) = &self.accounts[*head].quota else { continue };
            let offered = head.total.clone().unwrap_or_default();
            if !head.is_marked(IGNORE_DEFAULT_TREE_LABEL) {
                main.other_trees.combine(&offered, add_credible);
            }
            pools.insert(*root, Pool { offered, ..Pool::default() });
        }
        pools.insert(MAIN, main);
        self.to_divide
            .extend(pools.iter().filter(|(root, pool)| self.pools.get(root) != Some(pool)).map(|(root, _)| root));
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
                    self.to_divide.insert(member);
                }
            }
        }
    }
}
