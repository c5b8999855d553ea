//! How objects from the API server enter a store: by list, by watch, and as the reply to a write or a live read.
//!
//! Because replies enter too, every reader sees its own writes however far the watch lags.

use headroom_model::{DecodeError, Identity, Key, ResourceVersion, Timestamp, View, decode, identify};

use super::{Origin, Store, uid::Uid};
use crate::{
    catch_panic,
    cluster::{Raw, Target},
};

/// An object that could not be decoded. Its last good view, if any, stays.
#[derive(Debug)]
pub struct Unreadable {
    pub identity: Option<Identity>,
    pub error: DecodeError,
}

/// A store without its view's type, so that the watcher and the write path are compiled once for all kinds.
pub trait AnyStore: Send + Sync {
    fn target(&self, key: Key) -> Target;
    fn object_count(&self) -> usize;
    fn has_synced(&self) -> bool;
    /// The version up to which the watch has delivered every change.
    fn cursor(&self) -> Option<ResourceVersion>;
    /// The cursor, or the version of a reply that is ahead of it.
    fn newest(&self) -> Option<ResourceVersion>;
    fn begin_list(&self);
    fn listed(&self, object: &Raw) -> Result<(), Unreadable>;
    fn end_list(&self, version: ResourceVersion);
    fn applied(&self, object: &Raw) -> Result<(), Unreadable>;
    fn deleted(&self, object: &Raw) -> Result<(), Unreadable>;
    fn bookmarked(&self, object: &Raw) -> Result<(), Unreadable>;
    /// Stores the reply to a write or a live read, unless the watch is already past it.
    fn absorb(&self, reply: &Raw);
}

impl<V: View> AnyStore for Store<V> {
    fn target(&self, key: Key) -> Target {
        Target::of::<V>(key)
    }

    fn object_count(&self) -> usize {
        self.count()
    }

    fn has_synced(&self) -> bool {
        self.is_synced()
    }

    fn cursor(&self) -> Option<ResourceVersion> {
        self.0.read().cursor
    }

    fn newest(&self) -> Option<ResourceVersion> {
        let contents = self.0.read();
        contents.entries.values().map(|entry| entry.version).max().max(contents.cursor)
    }

    fn begin_list(&self) {
        self.0.write().entries.values_mut().for_each(|entry| entry.origin = Origin::BeforeList);
    }

    fn listed(&self, object: &Raw) -> Result<(), Unreadable> {
        let decoded = read(object).inspect_err(|Unreadable { identity, .. }| {
            let mut contents = self.0.write();
            if let Some(Identity { key, version: Some(version), .. }) = identity
                && let Some(entry) = contents.entries.get_mut(key)
            {
                (entry.origin, entry.version) = (Origin::Listed, *version);
            }
        })?;
        self.0.write().insert(decoded, Origin::Listed);
        Ok(())
    }

    /// Removes what the list did not name, unless it was created after the list was taken.
    fn end_list(&self, version: ResourceVersion) {
        let mut contents = self.0.write();
        let gone = contents.entries.iter().filter(|(_, entry)| match entry.origin {
            Origin::BeforeList => true,
            Origin::AfterListBegan => entry.version <= version,
            Origin::Listed => false,
        });
        let gone: Vec<_> = gone.map(|(key, _)| key.clone()).collect();
        gone.into_iter().for_each(|key| contents.remove(key));
        contents.cursor = Some(version);
        drop(contents);
        self.mark_synced();
    }

    fn applied(&self, object: &Raw) -> Result<(), Unreadable> {
        let decoded = read(object).inspect_err(|_| drop(self.bookmarked(object)))?;
        let mut contents = self.0.write();
        contents.cursor = contents.cursor.max(Some(decoded.version));
        contents.insert(decoded, Origin::AfterListBegan);
        Ok(())
    }

    fn deleted(&self, object: &Raw) -> Result<(), Unreadable> {
        let Identity { key, version, .. } = identity_of(object)?;
        let mut contents = self.0.write();
        contents.cursor = contents.cursor.max(version);
        if contents.entries.get(&key).is_some_and(|entry| Some(entry.version) <= version) {
            contents.remove(key);
        }
        Ok(())
    }

    fn bookmarked(&self, object: &Raw) -> Result<(), Unreadable> {
        let version = identity_of(object)?.version;
        let mut contents = self.0.write();
        contents.cursor = contents.cursor.max(version);
        Ok(())
    }

    fn absorb(&self, reply: &Raw) {
        if let Ok(decoded) = read(reply) {
            let mut contents = self.0.write();
            if Some(decoded.version) > contents.cursor {
                contents.insert(decoded, Origin::AfterListBegan);
            }
        }
    }
}

struct Decoded<V> {
    key: Key,
    uid: Uid,
    version: ResourceVersion,
    view: V,
}

impl<V: View> super::Contents<V> {
    fn insert(&mut self, Decoded { key, uid, version, view }: Decoded<V>, origin: Origin) {
        let now = self.clock.now();
        self.put(key, uid, version, origin, |previous| successor(view, previous, now));
    }
}

/// What `view` becomes when it is stored in place of `previous`.
pub(crate) fn successor<V: View>(mut view: V, previous: Option<&V>, now: Timestamp) -> V {
    view.received(now);
    match previous {
        Some(previous) => view.inherit_from(previous),
        None => view,
    }
}

fn identity_of(object: &Raw) -> Result<Identity, Unreadable> {
    identify(object.encoding, &object.bytes).map_err(|error| Unreadable { identity: None, error })
}

fn read<V: View>(object: &Raw) -> Result<Decoded<V>, Unreadable> {
    let decoding = || {
        let (Identity { key, uid, version }, view) = decode(object.encoding, &object.bytes)?;
        let version = version.ok_or_else(|| DecodeError::Other("it has no resourceVersion".into()))?;
        Ok(Decoded { key, uid: Uid::new(uid), version, view })
    };
    catch_panic(decoding)
        .unwrap_or_else(|panic| Err(DecodeError::Other(panic)))
        .map_err(|error| Unreadable { identity: identity_of(object).ok(), error })
}

impl<V: View> Store<V> {
    /// Whether a live object is the one in `seen`, where `None` means absent. It does not consult the store, whose
    /// versions mean nothing between a restore of etcd and the next list.
    pub(crate) fn matches(&self, live: Option<&Raw>, seen: Option<&V>) -> bool {
        match (live.map(read::<V>), seen) {
            (Some(Ok(live)), Some(seen)) => successor(live.view, Some(seen), self.0.read().clock.now()) == *seen,
            // The store keeps the last good view of an object that does not decode, and that is what was seen.
            (None, None) | (Some(Err(_)), _) => true,
            _ => false,
        }
    }
}
