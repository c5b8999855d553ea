//! Which quotas there are, how they nest, and which one a pod belongs to.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    sync::Arc,
};

use headroom_model::{
    Key, Resources, Text,
    gates::{Gate, Gates},
    views::{
        Pod,
        quota::{BUILT_INS, DEFAULT, Quota, ROOT},
    },
};

use crate::sums::{Sign, Sums};

/// Why a quota has no place in a tree.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misplaced {
    #[error("its name is already taken by {0}")]
    Duplicate(Key),
    #[error("its parent {0} does not exist")]
    MissingParent(Text),
    #[error("its parent {0} is a built-in quota, which has no share to divide")]
    BuiltInParent(Text),
    #[error("its parent {0} is in another tree")]
    ParentInOtherTree(Text),
    #[error("it is its own ancestor, by way of its parent {0}")]
    Cycle(Text),
}

/// All of a pod that decides its quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Membership {
    Labelled(Text),
    /// A pod with no quota label, in this namespace.
    In(Text),
}

impl Membership {
    pub fn of(pod: &Pod) -> Self {
        pod.quota.clone().map_or_else(|| Self::In(pod.key.namespace().unwrap_or_default().into()), Self::Labelled)
    }

    /// Those that could lead to this quota.
    pub fn candidates(quota: &Quota) -> BTreeSet<Self> {
        let namespaces = quota.place.namespaces.iter().chain([&quota.name]).cloned().map(Self::In);
        namespaces.chain([Self::Labelled(quota.name.clone())]).collect()
    }
}

/// The stored quotas, in any state: nothing here assumes that a webhook has checked them.
///
/// Of several quotas with one name, the first by namespace is used, and the rest are ignored.
#[derive(Clone, Debug, Default)]
pub struct Hierarchy {
    /// Each list is sorted by key, and never empty.
    by_name: BTreeMap<Text, Vec<Arc<Quota>>>,
    children: Names,
    /// The quotas that list each namespace.
    listing: Names,
    /// The sum of the children's mins, by parent.
    mins: BTreeMap<Text, Sums>,
}

#[derive(Clone, Debug, Default)]
struct Names(BTreeMap<Text, BTreeSet<Text>>);

impl Names {
    fn set(&mut self, under: &Text, name: &Text, present: bool) {
        let names = self.0.entry(under.clone()).or_default();
        if present {
            names.insert(name.clone());
        } else if names.remove(name) && names.is_empty() {
            self.0.remove(under);
        }
    }

    fn under(&self, key: &str) -> impl Iterator<Item = &Text> + use<'_> {
        self.0.get(key).into_iter().flatten()
    }
}

/// A negative amount counts as zero, so that it makes no room for the siblings.
pub(crate) fn counted_min(quota: &Quota) -> impl Iterator<Item = (&Text, i64)> {
    quota.min.iter().map(|(name, min)| (name, min.max(0)))
}

impl Hierarchy {
    /// Adds, replaces or removes one quota, and returns what was there.
    pub fn set(&mut self, key: &Key, quota: Option<Arc<Quota>>) -> Option<Arc<Quota>> {
        let name = Text::from(key.name());
        let mut with_name = self.by_name.remove(&name).unwrap_or_default();
        self.index(with_name.first(), false);
        let position = with_name.binary_search_by(|other| other.key.cmp(key));
        let old = position.ok().map(|at| with_name.remove(at));
        if let Some(quota) = quota {
            with_name.insert(position.unwrap_or_else(|at| at), quota);
        }
        self.index(with_name.first(), true);
        if !with_name.is_empty() {
            self.by_name.insert(name, with_name);
        }
        old
    }

    fn index(&mut self, quota: Option<&Arc<Quota>>, present: bool) {
        let Some(quota) = quota else { return };
        if let Some(parent) = &quota.place.parent {
            self.children.set(parent, &quota.name, present);
            let mins = self.mins.entry(parent.clone()).or_default();
            mins.apply(if present { Sign::Plus } else { Sign::Minus }, counted_min(quota));
            if mins.is_empty() {
                self.mins.remove(parent);
            }
        }
        for namespace in BTreeSet::from_iter(&quota.place.namespaces) {
            self.listing.set(namespace, &quota.name, present);
        }
    }

    /// The number of distinct names.
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Quota>> {
        self.with_name(name).first()
    }

    /// Every stored quota with this name, the one that counts first.
    pub fn with_name(&self, name: &str) -> &[Arc<Quota>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The built-in quotas exist whether or not they are stored.
    pub fn exists(&self, name: &str) -> bool {
        BUILT_INS.contains(&name) || self.by_name.contains_key(name)
    }

    /// One quota for each name, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Quota>> {
        self.by_name.values().filter_map(|with_name| with_name.first())
    }

    /// The quotas that name this parent, whether or not it exists, in order of name.
    pub fn children<'a>(&'a self, parent: &str) -> impl Iterator<Item = &'a Arc<Quota>> + use<'a> {
        self.children.under(parent).filter_map(|name| self.get(name))
    }

    /// The mins of the quotas that name this parent, added up, leaving out the one that is named `except`.
    pub fn mins_under(&self, parent: &str, except: Option<&str>) -> Resources {
        let mut mins = self.mins.get(parent).cloned().unwrap_or_default();
        let left_out = except.and_then(|name| self.get(name));
        if let Some(child) = left_out.filter(|quota| quota.place.parent.as_deref() == Some(parent)) {
            mins.apply(Sign::Minus, counted_min(child));
        }
        mins.to_resources()
    }

    /// The quotas whose annotation lists this namespace, in order of name.
    pub fn listing<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<Quota>> + use<'a> {
        self.listing.under(namespace).filter_map(|name| self.get(name))
    }

    /// The named quota and then its stored ancestors, each once even in a cycle.
    pub fn ancestry<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<Quota>> + use<'a> {
        let mut met = BTreeSet::new();
        iter::successors(self.get(name), |quota| self.get(quota.place.parent.as_ref()?))
            .take_while(move |quota| met.insert(quota.name.as_str()))
    }

    /// These names, stored or not, and those of all the quotas below them.
    pub fn with_descendants<'a>(&'a self, names: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let (mut found, mut waiting) = (BTreeSet::new(), Vec::from_iter(names));
        while let Some(name) = waiting.pop() {
            if found.insert(name) {
                waiting.extend(self.children.under(name).map(Text::as_str));
            }
        }
        found
    }

    /// The quota that a pod asks for, which may not exist: its label, else the quota that is named after its
    /// namespace and lives there, else the first that lists its namespace, else the default.
    pub fn name_for_pod<'a>(&'a self, label: Option<&'a str>, namespace: &str, gates: Gates) -> Option<&'a str> {
        let label = label.filter(|label| !label.is_empty());
        if label.is_some() || gates.is_on(Gate::DisableDefaultQuota) {
            return label;
        }
        let own = self.with_name(namespace).iter().find(|quota| quota.key.namespace() == Some(namespace));
        Some(own.or_else(|| self.listing(namespace).next()).map_or(DEFAULT, |quota| &quota.name))
    }

    /// The quota that a pod counts in. A label that names no quota means the default, not the namespace's.
    pub fn quota_of<'a>(&'a self, label: Option<&'a str>, namespace: &str, gates: Gates) -> Option<&'a str> {
        let default = (!gates.is_on(Gate::DisableDefaultQuota)).then_some(DEFAULT);
        self.name_for_pod(label, namespace, gates).filter(|name| self.exists(name)).or(default)
    }

    pub fn quota_for<'a>(&'a self, membership: &'a Membership, gates: Gates) -> Option<&'a str> {
        match membership {
            Membership::Labelled(label) => self.quota_of(Some(label), "", gates),
            Membership::In(namespace) => self.quota_of(None, namespace, gates),
        }
    }

    /// Every quota that cannot be attached to its parent, with the reason. Those below one are not listed.
    pub fn misplaced(&self, gates: Gates) -> BTreeMap<Key, Misplaced> {
        self.misplaced_from(self.iter(), gates)
    }

    /// Those among `starts`, their duplicates and their ancestors.
    pub fn misplaced_from<'a>(
        &'a self,
        starts: impl Iterator<Item = &'a Arc<Quota>>,
        gates: Gates,
    ) -> BTreeMap<Key, Misplaced> {
        let mut found = BTreeMap::new();
        // The quota from which each name was first reached, climbing.
        let mut reached_from = BTreeMap::<&str, &Text>::new();
        for start in starts {
            for other in &self.with_name(&start.name)[1..] {
                found.insert(other.key.clone(), Misplaced::Duplicate(start.key.clone()));
            }
            let mut at = Some(start);
            while let Some(quota) = at.filter(|quota| !reached_from.contains_key(quota.name.as_str())) {
                reached_from.insert(&quota.name, &start.name);
                at = self.parent_of(quota, gates).unwrap_or_else(|why| {
                    found.insert(quota.key.clone(), why);
                    None
                });
            }
            let met_again = at.filter(|quota| reached_from.get(quota.name.as_str()) == Some(&&start.name));
            for member in met_again.into_iter().flat_map(|quota| self.ancestry(&quota.name)) {
                found.extend(member.place.parent.clone().map(|parent| (member.key.clone(), Misplaced::Cycle(parent))));
            }
        }
        found
    }

    /// `None` at the top of a tree. The built-in quotas are there whatever their labels say.
    fn parent_of(&self, quota: &Quota, gates: Gates) -> Result<Option<&Arc<Quota>>, Misplaced> {
        let Some(name) = quota.place.parent.as_ref().filter(|name| name.as_str() != ROOT && !quota.is_built_in())
        else {
            return Ok(None);
        };
        match self.get(name) {
            _ if BUILT_INS.contains(&name.as_str()) => Err(Misplaced::BuiltInParent(name.clone())),
            None => Err(Misplaced::MissingParent(name.clone())),
            Some(parent) if gates.is_on(Gate::MultiQuotaTree) && parent.place.tree != quota.place.tree => {
                Err(Misplaced::ParentInOtherTree(name.clone()))
            }
            parent => Ok(parent),
        }
    }
}

impl FromIterator<Arc<Quota>> for Hierarchy {
    fn from_iter<I: IntoIterator<Item = Arc<Quota>>>(quotas: I) -> Self {
        let mut hierarchy = Self::default();
        for quota in quotas {
            hierarchy.set(&quota.key.clone(), Some(quota));
        }
        hierarchy
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cores, quota, shared};

    fn at(key: &str, namespaces: &[&str]) -> Quota {
        let key = Key::from(key);
        let mut quota = Quota { key: key.clone(), ..quota(key.name(), "", 0, 1) };
        quota.place.namespaces = namespaces.iter().map(|namespace| Text::from(*namespace)).collect();
        quota
    }

    #[test]
    fn a_pod_goes_by_its_label_then_its_namespace_then_a_list_then_to_the_default() {
        let quotas: Hierarchy = shared([at("web/web", &[]), at("x/all", &["web", "db"]), at("x/db", &[])]).collect();
        let of = |label, namespace| quotas.quota_of(label, namespace, Gates::default());
        assert_eq!(of(Some("db"), "web"), Some("db"));
        assert_eq!(of(None, "web"), Some("web"));
        assert_eq!(of(None, "db"), Some("all"));
        assert_eq!(of(None, "other"), Some(DEFAULT));
        assert_eq!(of(Some("unknown"), "web"), Some(DEFAULT));
    }

    #[test]
    fn the_sum_of_mins_follows_edits_moves_and_namesakes() {
        let mut quotas: Hierarchy =
            shared([quota("a", "p", 1, 9), quota("b", "p", 2, 9), quota("c", "q", 4, 9)]).collect();
        assert_eq!([None, Some("a"), Some("c")].map(|except| quotas.mins_under("p", except)), [3, 2, 3].map(cores));
        let duplicate = Quota { key: "later/b".into(), ..quota("b", "p", 8, 9) };
        for changed in shared([quota("a", "p", 5, 9), quota("c", "p", 4, 9), duplicate]) {
            quotas.set(&changed.key, Some(changed.clone()));
        }
        assert_eq!((quotas.mins_under("p", None), quotas.mins_under("q", None)), (cores(11), Resources::default()));
        quotas.set(&"default/b".into(), None);
        assert_eq!(quotas.mins_under("p", None), cores(17));
        quotas.set(&"default/c".into(), Some(quota("c", "p", -4, 9).into()));
        assert_eq!(quotas.mins_under("p", None), cores(13));
    }

    #[test]
    fn without_a_default_quota_only_the_label_counts() {
        let quotas: Hierarchy = shared([at("web/web", &[])]).collect();
        let of = |label| quotas.quota_of(label, "web", Gates::default().with(Gate::DisableDefaultQuota, true));
        assert_eq!((of(Some("web")), of(Some("unknown")), of(None)), (Some("web"), None, None));
    }

    #[test]
    fn cycles_and_missing_parents_are_named_but_not_the_quotas_below_them() {
        let links = [("a", "b"), ("b", "c"), ("c", "b"), ("lost", "gone"), ("under", "lost"), ("fine", "")];
        let quotas: Hierarchy = shared(links.map(|(name, parent)| quota(name, parent, 0, 1))).collect();
        let expected = [
            ("default/b".into(), Misplaced::Cycle("c".into())),
            ("default/c".into(), Misplaced::Cycle("b".into())),
            ("default/lost".into(), Misplaced::MissingParent("gone".into())),
        ];
        assert_eq!(quotas.misplaced(Gates::default()), expected.into());
        assert_eq!(quotas.ancestry("a").count(), 3);
    }

    #[test]
    fn a_duplicate_counts_only_once_the_first_is_gone() {
        let mut quotas: Hierarchy = shared([at("b/team", &["late"]), at("a/team", &[])]).collect();
        assert_eq!(
            quotas.misplaced(Gates::default()),
            [("b/team".into(), Misplaced::Duplicate("a/team".into()))].into()
        );
        assert_eq!(quotas.listing("late").count(), 0);
        quotas.set(&"a/team".into(), None);
        assert_eq!((quotas.listing("late").count(), quotas.children(ROOT).count()), (1, 1));
    }
}
