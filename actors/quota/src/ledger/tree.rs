//! Where each account hangs. A quota that comes, goes or moves disturbs only those below it.

use std::{collections::BTreeSet, iter, mem, sync::Arc};

use headroom_model::{
    Key,
    gates::{Gate, Gates},
    views::quota::{BUILT_INS, Quota, ROOT},
};

use super::{
    account::{Account, Role},
    books::{Accounts, MAIN},
};
use crate::{Hierarchy, sums::Sign};

impl Accounts {
    /// Takes out the moved quotas and all below them, and hangs them where they now belong. Returns the stored ones.
    pub fn rearrange(&mut self, quotas: &Hierarchy, moved: &BTreeSet<Key>, gates: Gates) -> BTreeSet<Key> {
        let names = quotas.with_descendants(moved.iter().map(Key::name));
        let stored: BTreeSet<Key> =
            names.iter().flat_map(|name| quotas.namesakes(name)).map(|quota| quota.key.clone()).collect();
        moved.iter().chain(&stored).for_each(|key| drop(self.misplaced.remove(key)));
        let counted = || names.iter().filter_map(|name| quotas.get(name));
        self.misplaced.extend(quotas.misplaced_from(counted(), gates));

        // Backward, so that siblings come off the end of their list.
        names.iter().rev().for_each(|name| self.unhang(name));
        names.iter().for_each(|name| self.renew(name, quotas.get(name)));
        for quota in counted().filter(|quota| !quota.is_built_in()) {
            let parent = match quota.place.parent.as_deref().unwrap_or(ROOT) {
                _ if self.misplaced.contains_key(&quota.key) => None,
                ROOT => Some(self.root_of(quota, gates)),
                // It is hung as part of its parent's branch.
                parent if names.contains(parent) => continue,
                parent => self.position(parent),
            };
            self.hang_branch(quotas, quota, parent);
        }
        for (_, root) in Vec::from_iter(self.trees.extract_if(.., |_, root| self.accounts[*root].members.is_empty())) {
            self.forget(root);
            self.accounts.remove(root);
        }
        stored
    }

    /// An account and those below it, depth first and in order of name.
    pub fn branch(&self, top: usize) -> impl Iterator<Item = usize> {
        let mut waiting = vec![top];
        iter::from_fn(move || waiting.pop().inspect(|at| waiting.extend(self.accounts[*at].members.iter().rev())))
    }

    /// Where a name stands, or would stand, among an account's members.
    pub fn seat(&self, parent: usize, name: &str) -> Result<usize, usize> {
        self.accounts[parent].members.binary_search_by(|member| self.accounts[*member].name.as_str().cmp(name))
    }

    fn unhang(&mut self, name: &str) {
        let Some(at) = self.position(name) else { return };
        let Some(parent) = self.accounts[at].parent else { return };
        let Ok(seat) = self.seat(parent, name) else { return };
        let passed = mem::take(&mut self.accounts[at].passed);
        let account = self.touch(parent);
        account.members.remove(seat);
        account.below.apply(Sign::Minus, &passed);
        self.divide_again(parent);
    }

    /// Opens or closes the account, or else clears it of all but its own pods.
    fn renew(&mut self, name: &str, quota: Option<&Arc<Quota>>) {
        let blank = || Account::new(name, quota, Role::Adrift);
        match (self.position(name), quota) {
            (Some(at), _) if BUILT_INS.contains(&name) => self.touch(at).quota = quota.cloned(),
            (Some(at), Some(_)) => {
                self.forget(at);
                self.accounts[at] = Account { own: mem::take(&mut self.accounts[at].own), ..blank() };
            }
            (Some(at), None) => {
                self.forget(at);
                self.accounts.remove(at);
                self.by_name.remove(name);
            }
            (None, Some(_)) => self.open(blank()),
            (None, None) => {}
        }
    }

    fn root_of(&mut self, top: &Quota, gates: Gates) -> usize {
        let Some(tree) = top.place.tree.clone().filter(|_| gates.is_on(Gate::MultiQuotaTree)) else { return MAIN };
        *self.trees.entry(tree).or_insert_with(|| self.accounts.insert(Account::new(ROOT, None, Role::Root)))
    }

    fn hang_branch(&mut self, quotas: &Hierarchy, top: &Arc<Quota>, parent: Option<usize>) {
        let mut waiting = vec![(top, parent)];
        while let Some((quota, parent)) = waiting.pop() {
            let Some(at) = self.position(&quota.name) else { continue };
            if let Some(parent) = parent {
                self.hang(at, parent);
            }
            self.touch(at);
            let children = quotas.children(&quota.name);
            let placed = children.filter(|child| !child.is_built_in() && !self.misplaced.contains_key(&child.key));
            let first = waiting.len();
            waiting.extend(placed.map(|child| (child, Some(at))));
            waiting[first..].reverse();
        }
    }

    fn hang(&mut self, at: usize, parent: usize) {
        let (Ok(seat) | Err(seat)) = self.seat(parent, &self.accounts[at].name);
        let above = &mut self.accounts[parent];
        above.members.insert(seat, at);
        let (role, depth) = (if above.role == Role::Adrift { Role::Adrift } else { Role::Member }, above.depth + 1);
        let account = &mut self.accounts[at];
        (account.role, account.parent, account.depth) = (role, Some(parent), depth);
        self.divide_again(parent);
    }
}
