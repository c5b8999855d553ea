//! The quotas as this replica expects them to be: those stored, with the changes that it has admitted on top.

use std::sync::Arc;

use headroom_model::{Identity, Key, Version, views::quota::Quota};
use headroom_quota::{Hierarchy, rules::Fault};
use headroom_runtime::{Feed, Stored};

use super::reservations::Reservations;

pub struct Tree {
    feed: Feed<Quota>,
    reserved: Reservations<Change>,
    quotas: Hierarchy,
}

/// An admitted change. The API server stores one only on top of the version that it showed us, so any later version
/// settles it: either that is the change, or the change has failed or will be reviewed again.
enum Change {
    Create { new: Arc<Quota>, after: Version },
    Update { new: Arc<Quota>, after: Version, was_seen: bool },
    Delete { old: Identity },
}

impl Change {
    fn outcome(&self) -> Option<Arc<Quota>> {
        match self {
            Self::Create { new, .. } | Self::Update { new, .. } => Some(new.clone()),
            Self::Delete { .. } => None,
        }
    }

    fn after(&self) -> Version {
        match self {
            Self::Create { after, .. } | Self::Update { after, .. } => *after,
            Self::Delete { old } => old.version,
        }
    }

    /// While `is_awaited`, a quota that the watch lacks may be one that it has yet to bring.
    fn is_settled_by(&self, stored: Option<&Stored<Quota>>, is_awaited: bool) -> bool {
        match (self, stored) {
            (Self::Create { after, .. } | Self::Update { after, .. }, Some(stored)) => stored.version > *after,
            (Self::Delete { old }, Some(stored)) => stored.version > old.version && stored.uid != old.uid,
            (Self::Create { .. }, None) => false,
            (Self::Update { was_seen, .. }, None) => *was_seen,
            (Self::Delete { .. }, None) => !is_awaited,
        }
    }
}

impl Tree {
    pub fn new(feed: Feed<Quota>) -> Self {
        Self { feed, reserved: Reservations::default(), quotas: Hierarchy::default() }
    }

    pub fn catch_up(&mut self) {
        let mut changed = self.reserved.expire();
        self.feed.drain(|update| changed.push(update.key.clone()));
        changed.iter().for_each(|key| self.settle(key));
    }

    fn settle(&mut self, key: &Key) {
        let stored = self.feed.stored(key.as_str());
        let is_awaited = self.reserved.of(key).any(|change| matches!(change, Change::Create { .. }));
        self.reserved.release_if(key, |change| change.is_settled_by(stored.as_ref(), is_awaited));
        self.quotas.set(key, self.expected(key));
    }

    /// Every state that the quota may turn out to have, oldest first.
    fn outcomes(&self, key: &Key) -> Vec<Arc<Quota>> {
        self.feed.get(key.as_str()).into_iter().chain(self.reserved.of(key).filter_map(Change::outcome)).collect()
    }

    /// The latest outcome. One that is being deleted takes no child or pod, and one that may be a parent no pod.
    fn expected(&self, key: &Key) -> Option<Arc<Quota>> {
        let last = self.reserved.of(key).rfind(|change| !matches!(change, Change::Update { .. }));
        let mut outcomes = self.outcomes(key);
        let mut latest = outcomes.pop().filter(|_| !matches!(last, Some(Change::Delete { .. })))?;
        if outcomes.iter().any(|outcome| outcome.place.is_parent) {
            Arc::make_mut(&mut latest).place.is_parent = true;
        }
        Some(latest)
    }

    pub fn quotas(&self) -> &Hierarchy {
        &self.quotas
    }

    /// An admitted change may yet fail, so `subject` must pass both if the others' changes are stored as expected, and
    /// if each turns out as badly for it as can be. A change thus takes room at once, and frees it only once it is seen.
    pub fn judge(&mut self, subject: &Quota, check: impl Fn(&Hierarchy) -> Vec<Fault>) -> Vec<Fault> {
        let faults = check(&self.quotas);
        let unsettled: Vec<_> = self.reserved.keys().filter(|key| **key != subject.key).collect();
        if unsettled.is_empty() || faults.iter().any(Fault::refuses) {
            return faults;
        }
        let worst: Vec<_> = unsettled.into_iter().map(|key| (key, worst_for(subject, &self.outcomes(key)))).collect();
        let expected: Vec<_> = worst.into_iter().map(|(key, quota)| (key, self.quotas.set(key, quota))).collect();
        let faults = check(&self.quotas);
        for (key, quota) in expected {
            self.quotas.set(key, quota);
        }
        faults
    }

    pub fn has_heard_of(&self, key: &Key) -> bool {
        self.reserved.of(key).next().is_some() || self.feed.get(key.as_str()).is_some()
    }

    /// A create that was only admitted does not count: it may have failed, and be tried again. Nor does a quota that
    /// is being deleted: while it lasts, the API server stores no other under its key.
    pub fn is_taken(&self, key: &Key) -> bool {
        let is_updated = self.reserved.of(key).any(|change| matches!(change, Change::Update { .. }));
        let is_deleted = self.reserved.of(key).any(|change| matches!(change, Change::Delete { .. }));
        (is_updated || self.feed.get(key.as_str()).is_some()) && !is_deleted
    }

    pub fn create(&mut self, new: Quota) {
        let after = self.reserved.of(&new.key).map(Change::after).max().unwrap_or_default();
        self.reserve(new.key.clone(), Change::Create { new: new.into(), after });
    }

    pub fn update(&mut self, old: Identity, new: Quota) {
        let was_seen = self.feed.stored(old.key.as_str()).is_some_and(|stored| stored.uid == old.uid);
        self.reserve(old.key, Change::Update { new: new.into(), after: old.version, was_seen });
    }

    pub fn delete(&mut self, old: Identity) {
        self.reserve(old.key.clone(), Change::Delete { old });
    }

    fn reserve(&mut self, key: Key, change: Change) {
        self.reserved.hold(key.clone(), change);
        self.settle(&key);
    }
}

/// One quota that is as much in the way of `subject` as any of `outcomes`: as its parent it has the least room, and as
/// its child or sibling it takes the most.
fn worst_for(subject: &Quota, outcomes: &[Arc<Quota>]) -> Option<Arc<Quota>> {
    if let [only] = outcomes {
        return Some(only.clone());
    }
    let under = |parent| outcomes.iter().find(|outcome| outcome.place.parent.as_ref() == parent);
    let closest = under(Some(&subject.name)).or_else(|| under(subject.place.parent.as_ref())).or(outcomes.first())?;
    let mut worst = Quota::clone(closest);
    for outcome in outcomes {
        if subject.place.parent.as_ref() == Some(&worst.name) {
            worst.min.combine(&outcome.min, i64::min);
            worst.min.retain(|name, _| outcome.min.get(name).is_some());
            worst.place.is_parent &= outcome.place.is_parent;
        } else if outcome.place.parent == worst.place.parent {
            worst.min.raise_to(&outcome.min);
        }
    }
    worst.place.namespaces = outcomes.iter().flat_map(|outcome| &outcome.place.namespaces).cloned().collect();
    Some(worst.into())
}
