//! The current views of one kind.
//!
//! The watch fills it, and so do the replies to our own writes and live reads. No object ever goes back to an older
//! version, so everyone reads their own writes however far the watch lags.

use std::{
    collections::{BTreeMap, btree_map},
    sync::{Arc, Weak},
};

use headroom_model::{DecodeError, Identity, Key, Version, View, decode, identify};
use parking_lot::RwLock;

use crate::{
    cluster::{ClusterError, Freshness, Raw, Target},
    contain,
    feed::{Inbox, Update},
    uid::Uid,
};

pub struct Store<V>(Arc<RwLock<Contents<V>>>);

/// A view with what a write to its object needs.
#[derive(Debug)]
pub struct Stored<V> {
    pub view: Arc<V>,
    pub uid: Box<str>,
    pub version: Version,
}

struct Entry<V> {
    view: Arc<V>,
    uid: Uid,
    version: Version,
    /// Whether the list under way, or else the last one, named it.
    listed: bool,
}

struct Contents<V> {
    entries: BTreeMap<Key, Entry<V>>,
    /// The watch has delivered everything up to here.
    cursor: Version,
    synced: bool,
    inboxes: Vec<Weak<Inbox<V>>>,
}

/// An object that could not be made into a view. Its last good view, if any, stays.
#[derive(Debug)]
pub(crate) struct Unreadable {
    pub identity: Option<Identity>,
    pub error: DecodeError,
}

/// A store as its watcher sees it. Without the view's type, one watcher's code serves every kind.
pub(crate) trait Intake: Send + Sync {
    fn count(&self) -> usize;
    fn is_synced(&self) -> bool;
    fn cursor(&self) -> Version;
    fn begin_list(&self, freshness: Freshness);
    fn listed(&self, object: &Raw) -> Result<(), Unreadable>;
    fn end_list(&self, version: Version);
    fn applied(&self, object: &Raw) -> Result<(), Unreadable>;
    fn deleted(&self, object: &Raw) -> Result<(), Unreadable>;
    fn bookmarked(&self, object: &Raw) -> Result<(), Unreadable>;
}

impl<V> Clone for Store<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        let contents = Contents { entries: BTreeMap::new(), cursor: Version(0), synced: false, inboxes: Vec::new() };
        Self(Arc::new(RwLock::new(contents)))
    }
}

impl<V: View> Store<V> {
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

    /// The first answer that `visit` gives, going through the views in key order. It must not use this store.
    pub fn find_map<T>(&self, mut visit: impl FnMut(&Key, &Arc<V>) -> Option<T>) -> Option<T> {
        self.0.read().entries.iter().find_map(|(key, entry)| visit(key, &entry.view))
    }

    pub fn count(&self) -> usize {
        self.0.read().entries.len()
    }

    /// Whether a list has ever completed. Until then an absent object may well exist.
    pub fn is_synced(&self) -> bool {
        self.0.read().synced
    }

    /// Takes in the reply to a write or a live read, unless the watch is already past it.
    pub fn absorb(&self, reply: &Raw) {
        if let Ok((identity, view)) = read(reply) {
            let mut contents = self.0.write();
            if identity.version > contents.cursor {
                contents.put(identity, view, false);
            }
        }
    }

    /// Reads one object from the server and takes it in. Tells whether it exists.
    pub async fn refresh(&self, cluster: &dyn crate::cluster::Cluster, key: &Key) -> Result<bool, ClusterError> {
        let live = cluster.get(&Target::of::<V>(key.clone())).await?;
        Ok(live.map(|live| self.absorb(&live)).is_some())
    }

    /// Takes `view` for the object's next state, where `None` is its deletion. For a store that no watcher fills.
    pub fn assume(&self, key: Key, view: Option<V>) {
        let mut contents = self.0.write();
        match view {
            Some(view) => contents.put(Identity { key, uid: "".into(), version: Version(0) }, view, false),
            None => contents.remove(key, Version(0)),
        }
    }

    pub fn mark_synced(&self) {
        let mut contents = self.0.write();
        if !std::mem::replace(&mut contents.synced, true) {
            contents.inboxes.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.wake());
        }
    }

    /// Starts sending updates to `inbox`, and returns the views that they build on.
    pub(crate) fn subscribe(&self, inbox: Weak<Inbox<V>>) -> Vec<(Key, Arc<V>)> {
        let mut contents = self.0.write();
        contents.inboxes.retain(|inbox| inbox.strong_count() > 0);
        contents.inboxes.push(inbox);
        contents.snapshot()
    }
}

impl<V: View> Intake for Store<V> {
    fn count(&self) -> usize {
        Store::count(self)
    }

    fn is_synced(&self) -> bool {
        Store::is_synced(self)
    }

    fn cursor(&self) -> Version {
        self.0.read().cursor
    }

    fn begin_list(&self, freshness: Freshness) {
        let mut contents = self.0.write();
        contents.entries.values_mut().for_each(|entry| entry.listed = false);
        // The latest state overrules whatever we hold, even after a restore of etcd has turned the versions back.
        if freshness == Freshness::Latest {
            contents.entries.values_mut().for_each(|entry| entry.version = Version(0));
            contents.cursor = Version(0);
        }
    }

    fn listed(&self, object: &Raw) -> Result<(), Unreadable> {
        let (identity, view) = read(object).inspect_err(|unreadable| {
            let mut contents = self.0.write();
            let known = unreadable.identity.as_ref().and_then(|identity| contents.entries.get_mut(&identity.key));
            known.into_iter().for_each(|entry| entry.listed = true);
        })?;
        self.0.write().put(identity, view, true);
        Ok(())
    }

    /// Whatever the list did not name was deleted while we were not watching, unless it is newer than the list.
    fn end_list(&self, version: Version) {
        let mut contents = self.0.write();
        let unlisted = contents.entries.iter().filter(|(_, entry)| !entry.listed);
        let gone: Vec<_> = unlisted.map(|(key, _)| key.clone()).collect();
        gone.into_iter().for_each(|key| contents.remove(key, version));
        contents.cursor = version;
        drop(contents);
        self.mark_synced();
    }

    fn applied(&self, object: &Raw) -> Result<(), Unreadable> {
        let (identity, view) = read(object).inspect_err(|unreadable| {
            unreadable.identity.iter().for_each(|identity| self.0.write().advance(identity.version));
        })?;
        let mut contents = self.0.write();
        contents.advance(identity.version);
        contents.put(identity, view, false);
        Ok(())
    }

    fn deleted(&self, object: &Raw) -> Result<(), Unreadable> {
        let identity = name_of(object)?;
        let mut contents = self.0.write();
        contents.advance(identity.version);
        contents.remove(identity.key, identity.version);
        Ok(())
    }

    fn bookmarked(&self, object: &Raw) -> Result<(), Unreadable> {
        name_of(object).map(|identity| self.0.write().advance(identity.version))
    }
}

fn name_of(object: &Raw) -> Result<Identity, Unreadable> {
    identify(object.encoding, &object.bytes).map_err(|error| Unreadable { identity: None, error })
}

fn read<V: View>(object: &Raw) -> Result<(Identity, V), Unreadable> {
    contain(|| decode(object.encoding, &object.bytes))
        .unwrap_or_else(|panic| Err(DecodeError::Other(panic)))
        .map_err(|error| Unreadable { identity: name_of(object).ok(), error })
}

impl<V: View> Contents<V> {
    fn snapshot(&self) -> Vec<(Key, Arc<V>)> {
        self.entries.iter().map(|(key, entry)| (key.clone(), entry.view.clone())).collect()
    }

    fn advance(&mut self, version: Version) {
        self.cursor = self.cursor.max(version);
    }

    fn put(&mut self, Identity { key, uid, version }: Identity, view: V, listed: bool) {
        let uid = Uid::new(uid);
        let (old, new) = match self.entries.entry(key.clone()) {
            btree_map::Entry::Vacant(vacant) => {
                (None, vacant.insert(Entry { view: Arc::new(view), uid, version, listed }).view.clone())
            }
            btree_map::Entry::Occupied(occupied) => {
                let entry = occupied.into_mut();
                entry.listed |= listed;
                if version <= entry.version && entry.version > Version(0) {
                    return;
                }
                entry.version = version;
                let view = view.succeeding(&entry.view);
                if view == *entry.view && uid == entry.uid {
                    return;
                }
                entry.uid = uid;
                (Some(std::mem::replace(&mut entry.view, Arc::new(view))), entry.view.clone())
            }
        };
        self.publish(Update { key, old, new: Some(new) });
    }

    fn remove(&mut self, key: Key, as_of: Version) {
        let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.version <= as_of) else { return };
        let old = entry.view.clone();
        let new = old.remains().map(Arc::new);
        match &new {
            Some(remains) if *remains == old => return,
            Some(remains) => entry.view = remains.clone(),
            None => drop(self.entries.remove(&key)),
        }
        self.publish(Update { key, old: Some(old), new });
    }

    fn publish(&self, update: Update<V>) {
        self.inboxes.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.push(&update));
    }
}

#[cfg(test)]
mod tests {
    use headroom_model::views::Node;
    use serde_json::json;

    use super::*;

    fn node(name: &str, version: u64, cpu: impl serde::Serialize) -> Raw {
        let metadata = json!({"name": name, "resourceVersion": version.to_string()});
        Raw::json(&json!({"metadata": metadata, "status": {"capacity": {"cpu": cpu}}}))
    }

    fn list(store: &Store<Node>, freshness: Freshness, version: u64, nodes: &[Raw]) {
        store.begin_list(freshness);
        nodes.iter().for_each(|node| drop(store.listed(node)));
        store.end_list(Version(version));
    }

    fn cores(store: &Store<Node>) -> Vec<(String, i64)> {
        store.all().iter().map(|(key, node)| (key.to_string(), node.capacity.amount("cpu") / 1000)).collect()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_own_write() {
        let store = Store::default();
        list(&store, Freshness::Any, 1, &[node("a", 1, 1)]);
        store.absorb(&node("a", 5, 5));
        store.applied(&node("a", 3, 3)).unwrap();
        assert_eq!(cores(&store), [("a".into(), 5)]);
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let store = Store::default();
        store.applied(&node("a", 2, 1)).unwrap();
        store.deleted(&node("a", 3, 1)).unwrap();
        store.absorb(&node("a", 2, 1));
        assert_eq!(cores(&store), []);
    }

    #[test]
    fn a_relist_drops_what_was_deleted_and_keeps_what_is_newer_than_itself() {
        let store = Store::default();
        list(&store, Freshness::Any, 2, &[node("gone", 1, 1), node("kept", 2, 1)]);
        store.absorb(&node("new", 9, 1));
        list(&store, Freshness::NotOlderThan(Version(2)), 8, &[node("kept", 7, 2)]);
        assert_eq!(cores(&store), [("kept".into(), 2), ("new".into(), 1)]);
    }

    #[test]
    fn the_latest_list_wins_after_versions_were_turned_back() {
        let store = Store::default();
        list(&store, Freshness::Any, 90, &[node("a", 90, 9), node("b", 80, 9)]);
        list(&store, Freshness::Latest, 5, &[node("a", 4, 1)]);
        assert_eq!(cores(&store), [("a".into(), 1)]);
    }

    #[test]
    fn an_unreadable_object_keeps_its_last_view_and_its_deletion_counts() {
        let store = Store::default();
        list(&store, Freshness::Any, 1, &[node("a", 1, 1)]);
        let unreadable = store.applied(&node("a", 2, "lots")).unwrap_err();
        assert!(unreadable.error.to_string().contains("lots"));
        list(&store, Freshness::Latest, 2, &[node("a", 2, "lots")]);
        assert_eq!(cores(&store), [("a".into(), 1)]);
        store.deleted(&node("a", 3, "lots")).unwrap();
        assert_eq!(cores(&store), []);
    }
}
