//! The cache of one kind of object, or of values that a reconciler derives and publishes.

mod assumed;
mod index;
mod subscription;
#[cfg(test)]
mod tests;
mod uid;
mod watched;

use std::{
    collections::{BTreeMap, btree_map},
    sync::{Arc, Weak},
};

use headroom_model::{Key, ResourceVersion, View};
use parking_lot::RwLock;

pub(crate) use self::watched::Unreadable;
pub use self::{
    assumed::{Assumed, Assumption},
    index::Index,
    subscription::{Subscription, Update, Wake},
    watched::AnyStore,
};
use self::{index::Buckets, subscription::Mailbox, uid::Uid};
use crate::Clock;

/// What a store can hold: a [`View`], or a derived value. Storing an equal value notifies no subscriber.
pub trait Cached: PartialEq + Send + Sync + 'static {}

impl<T: PartialEq + Send + Sync + 'static> Cached for T {}

pub struct Store<V>(Arc<RwLock<Contents<V>>>);

/// A view with the preconditions for a write to its object.
#[derive(Debug)]
pub struct Stored<V> {
    pub view: Arc<V>,
    pub uid: Box<str>,
    pub version: ResourceVersion,
}

struct Entry<V> {
    view: Arc<V>,
    uid: Uid,
    version: ResourceVersion,
    origin: Origin,
}

/// Where an entry came from, relative to the latest list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    BeforeList,
    AfterListBegan,
    Listed,
}

struct Contents<V> {
    entries: BTreeMap<Key, Entry<V>>,
    /// The watch has delivered every change up to here.
    cursor: Option<ResourceVersion>,
    synced: bool,
    clock: Clock,
    indexes: Vec<Buckets<V>>,
    mailboxes: Vec<Weak<Mailbox<V>>>,
}

impl<V> Clone for Store<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: Cached> Store<V> {
    pub fn new(clock: Clock) -> Self {
        let (entries, indexes, mailboxes) = Default::default();
        Self(Arc::new(RwLock::new(Contents { entries, cursor: None, synced: false, clock, indexes, mailboxes })))
    }

    pub fn get(&self, key: &str) -> Option<Arc<V>> {
        self.0.read().entries.get(key).map(|entry| entry.view.clone())
    }

    pub fn stored(&self, key: &str) -> Option<Stored<V>> {
        let contents = self.0.read();
        let Entry { view, uid, version, .. } = contents.entries.get(key)?;
        Some(Stored { view: view.clone(), uid: uid.text(), version: *version })
    }

    /// Every view, in key order.
    pub fn all(&self) -> Vec<(Key, Arc<V>)> {
        self.0.read().snapshot()
    }

    /// The first result of `visit`, in key order. `visit` must not use this store, which is locked meanwhile.
    pub fn find_map<T>(&self, mut visit: impl FnMut(&Key, &Arc<V>) -> Option<T>) -> Option<T> {
        self.0.read().entries.iter().find_map(|(key, entry)| visit(key, &entry.view))
    }

    pub fn count(&self) -> usize {
        self.0.read().entries.len()
    }

    pub fn count_in(&self, namespace: &str) -> usize {
        let contents = self.0.read();
        let keys = contents.entries.range(Key::new(namespace, "")..).map(|(key, _)| key);
        keys.take_while(|key| key.namespace() == Some(namespace)).count()
    }

    /// Whether a list has ever completed. Until then an absent object may well exist.
    pub fn is_synced(&self) -> bool {
        self.0.read().synced
    }

    pub fn mark_synced(&self) {
        let mut contents = self.0.write();
        if !std::mem::replace(&mut contents.synced, true) {
            contents.mailboxes.iter().filter_map(Weak::upgrade).for_each(|mailbox| mailbox.wake());
        }
    }

    /// Sets or removes one value of a store that no watcher fills.
    pub fn publish(&self, key: Key, value: Option<V>) {
        let mut contents = self.0.write();
        // A snapshot's entries were listed, and have the API server's versions.
        let newest = contents.cursor.max(contents.entries.get(&key).map(|entry| entry.version));
        let version = newest.map_or(ResourceVersion::FIRST, ResourceVersion::next);
        contents.cursor = Some(version);
        match value {
            Some(value) => contents.put(key, Uid::default(), version, Origin::Listed, |_| value),
            None => contents.remove(key),
        }
    }

    /// For a restarted publisher: removes the values of objects that were deleted while it was not running.
    pub fn retain(&self, keep: impl Fn(&Key) -> bool) {
        self.all().into_iter().filter(|(key, _)| !keep(key)).for_each(|(key, _)| self.publish(key, None));
    }
}

impl<V: View> Store<V> {
    /// Like [`publish`](Self::publish), for an object from a file, which is treated as a watcher would treat it.
    pub fn load(&self, key: Key, view: Option<V>) {
        let (previous, now) = (self.get(key.as_str()), self.0.read().clock.now());
        self.publish(key, view.map(|view| watched::successor(view, previous.as_deref(), now)));
    }
}

impl<V: Cached> Contents<V> {
    fn snapshot(&self) -> Vec<(Key, Arc<V>)> {
        self.entries.iter().map(|(key, entry)| (key.clone(), entry.view.clone())).collect()
    }

    /// An entry never goes back to an older version, except that a list replaces whatever was held before it began:
    /// after a restore of etcd, the versions that we hold belong to changes that were undone.
    fn put(
        &mut self,
        key: Key,
        uid: Uid,
        version: ResourceVersion,
        origin: Origin,
        view: impl FnOnce(Option<&V>) -> V,
    ) {
        let (old, new) = match self.entries.entry(key.clone()) {
            btree_map::Entry::Vacant(vacant) => {
                (None, vacant.insert(Entry { view: Arc::new(view(None)), uid, version, origin }).view.clone())
            }
            btree_map::Entry::Occupied(occupied) => {
                let entry = occupied.into_mut();
                let is_relisted = (entry.origin, origin) == (Origin::BeforeList, Origin::Listed);
                if version <= entry.version && !is_relisted {
                    entry.origin = if origin == Origin::Listed { origin } else { entry.origin };
                    return;
                }
                let view = view(Some(&entry.view));
                (entry.version, entry.origin) = (version, entry.origin.max(origin));
                if view == *entry.view && uid == entry.uid {
                    return;
                }
                entry.uid = uid;
                (Some(std::mem::replace(&mut entry.view, Arc::new(view))), entry.view.clone())
            }
        };
        self.notify(Update { key, old, new: Some(new) });
    }

    fn remove(&mut self, key: Key) {
        if let Some(entry) = self.entries.remove(&key) {
            self.notify(Update { key, old: Some(entry.view), new: None });
        }
    }

    fn notify(&mut self, update: Update<V>) {
        self.indexes.iter_mut().for_each(|index| index.update(&update));
        self.mailboxes.iter().filter_map(Weak::upgrade).for_each(|mailbox| mailbox.push(&update));
    }
}
