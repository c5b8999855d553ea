//! The quotas as this replica expects them to be: those stored, with the changes that it has admitted on top.

use std::sync::Arc;

use headroom_model::{Identity, Key, Version, views::quota::Quota};
use headroom_quota::Hierarchy;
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

    fn is_settled_by(&self, stored: Option<&Stored<Quota>>) -> bool {
        match (self, stored) {
            (Self::Create { after, .. } | Self::Update { after, .. }, Some(stored)) => stored.version > *after,
            (Self::Delete { old }, Some(stored)) => stored.version > old.version && stored.uid != old.uid,
            (Self::Create { .. }, None) => false,
            (Self::Update { was_seen, .. }, None) => *was_seen,
            (Self::Delete { .. }, None) => true,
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
        self.reserved.release_if(key, |change| change.is_settled_by(stored.as_ref()));
        self.quotas.set(key, self.reserved.get(key).map_or(stored.map(|stored| stored.view), Change::outcome));
    }

    pub fn quotas(&self) -> &Hierarchy {
        &self.quotas
    }

    pub fn has_heard_of(&self, key: &Key) -> bool {
        self.reserved.get(key).is_some() || self.feed.get(key.as_str()).is_some()
    }

    /// A create that was only admitted does not count: it may have failed, and be tried again.
    pub fn is_taken(&self, key: &Key) -> bool {
        self.has_heard_of(key) && matches!(self.reserved.get(key), None | Some(Change::Update { .. }))
    }

    pub fn create(&mut self, new: Quota) {
        let after = match self.reserved.get(&new.key) {
            Some(Change::Delete { old }) => old.version,
            Some(Change::Create { after, .. } | Change::Update { after, .. }) => *after,
            None => Version::default(),
        };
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
