//! The parent and child links between accounts, of which each quota has one. Creating, deleting or moving a quota
//! relinks only its descendants.

use std::{collections::BTreeSet, iter, mem, sync::Arc};

use headroom_model::{
    Key,
    gates::{Gate, Gates},
    views::quota::{BUILT_INS, Quota, ROOT},
};

use super::{
    account::{Account, Role},
    accounts::{Accounts, MAIN},
};
use crate::{Hierarchy, sums::Sign};

impl Accounts {
    /// Detaches the moved quotas and their descendants, and attaches them to their parents. Returns the keys of
    /// those that still exist.
    pub fn rearrange(&mut self, quotas: &Hierarchy, moved: &BTreeSet<Key>, gates: Gates) -> BTreeSet<Key> {
        let names = quotas.with_descendants(moved.iter().map(Key::name));
        let stored: BTreeSet<Key> =
            names.iter().flat_map(|name| quotas.with_name(name)).map(|quota| quota.key.clone()).collect();
        moved.iter().chain(&stored).for_each(|key| drop(self.misplaced.remove(key)));
        let counted = || names.iter().filter_map(|name| quotas.get(name));
        self.misplaced.extend(quotas.misplaced_from(counted(), gates));

        // In reverse, so that each removal is from the end of the parent's list of children, which is cheap.
        names.iter().rev().for_each(|name| self.detach(name));
        names.iter().for_each(|name| self.reset(name, quotas.get(name)));
        for quota in counted().filter(|quota| !quota.is_built_in()) {
            let parent = match quota.place.parent.as_deref().unwrap_or(ROOT) {
                _ if self.misplaced.contains_key(&quota.key) => None,
                ROOT => Some(self.root_of(quota, gates)),
                // It is attached as part of its parent's branch.
                parent if names.contains(parent) => continue,
                parent => self.position(parent),
            };
            self.attach_branch(quotas, quota, parent);
        }
        for (_, root) in Vec::from_iter(self.trees.extract_if(.., |_, root| self.all[*root].children.is_empty())) {
            self.cancel_work(root);
            self.all.remove(root);
        }
        stored
    }

    /// An account and those below it, depth first and in order of name.
    pub fn branch(&self, top: usize) -> impl Iterator<Item = usize> {
        let mut waiting = vec![top];
        iter::from_fn(move || waiting.pop().inspect(|at| waiting.extend(self.all[*at].children.iter().rev())))
    }

    /// The index that a name has, or would have, among an account's children.
    pub fn child_index(&self, parent: usize, name: &str) -> Result<usize, usize> {
        self.all[parent].children.binary_search_by(|child| self.all[*child].name.as_str().cmp(name))
    }

    fn detach(&mut self, name: &str) {
        let Some(at) = self.position(name) else { return };
        let Some(parent) = self.all[at].parent else { return };
        let Ok(child_index) = self.child_index(parent, name) else { return };
        let contribution = mem::take(&mut self.all[at].contribution);
        let account = self.mark_dirty(parent);
        account.children.remove(child_index);
        account.from_children.apply(Sign::Minus, &contribution);
        self.divide_again(parent);
    }

    /// Creates or removes the account, or else clears it of all but its own pods.
    fn reset(&mut self, name: &str, quota: Option<&Arc<Quota>>) {
        let blank = || Account::new(name, quota, Role::Orphaned);
        match (self.position(name), quota) {
            (Some(at), _) if BUILT_INS.contains(&name) => self.mark_dirty(at).quota = quota.cloned(),
            (Some(at), Some(_)) => {
                self.cancel_work(at);
                self.all[at] = Account { own: mem::take(&mut self.all[at].own), ..blank() };
            }
            (Some(at), None) => {
                self.cancel_work(at);
                self.all.remove(at);
                self.by_name.remove(name);
            }
            (None, Some(_)) => self.insert(blank()),
            (None, None) => {}
        }
    }

    fn root_of(&mut self, top: &Quota, gates: Gates) -> usize {
        let Some(tree) = top.place.tree.clone().filter(|_| gates.is_on(Gate::MultiQuotaTree)) else { return MAIN };
        *self.trees.entry(tree).or_insert_with(|| self.all.insert(Account::new(ROOT, None, Role::Root)))
    }

    fn attach_branch(&mut self, quotas: &Hierarchy, top: &Arc<Quota>, parent: Option<usize>) {
        let mut waiting = vec![(top, parent)];
        while let Some((quota, parent)) = waiting.pop() {
            let Some(at) = self.position(&quota.name) else { continue };
            if let Some(parent) = parent {
                self.attach(at, parent);
            }
            self.mark_dirty(at);
            let children = quotas.children(&quota.name);
            let placed = children.filter(|child| !child.is_built_in() && !self.misplaced.contains_key(&child.key));
            let first = waiting.len();
            waiting.extend(placed.map(|child| (child, Some(at))));
            waiting[first..].reverse();
        }
    }

    fn attach(&mut self, at: usize, parent: usize) {
        let (Ok(child_index) | Err(child_index)) = self.child_index(parent, &self.all[at].name);
        let above = &mut self.all[parent];
        above.children.insert(child_index, at);
        let (role, depth) = (if above.role == Role::Orphaned { Role::Orphaned } else { Role::Member }, above.depth + 1);
        let account = &mut self.all[at];
        (account.role, account.parent, account.depth) = (role, Some(parent), depth);
        self.divide_again(parent);
    }
}
