//! How one actor follows one store: a snapshot, and then updates coalesced by key, so that a slow reader costs
//! memory by the object and never by the event.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use actix::{Message, Recipient};
use headroom_model::{Key, View};
use parking_lot::Mutex;

use crate::{Life, Store, contain};

/// Tells an actor that there is something to look at.
pub struct Wake;

impl Message for Wake {
    type Result = ();
}

/// From the view that the reader last saw to the current one. They can be equal, as when an object is recreated.
#[derive(Debug)]
pub struct Update<V> {
    pub key: Key,
    pub old: Option<Arc<V>>,
    pub new: Option<Arc<V>>,
}

impl<V> Update<V> {
    /// Whether the object came or went, or `part` of it changed.
    pub fn changes<'a, T: PartialEq>(&'a self, part: impl Fn(&'a V) -> T) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }
}

/// Tells an actor that there is something to look at, which can wait a moment for more of its kind.
pub(crate) struct Nudge;

impl Message for Nudge {
    type Result = ();
}

/// Which updates a reader is only nudged about.
pub(crate) struct Patience<V> {
    pub can_wait: fn(&Update<V>) -> bool,
    pub reader: Recipient<Nudge>,
}

/// What the reader has been told since it last looked.
#[derive(Clone, Copy, Default, PartialEq)]
enum Told {
    #[default]
    Nothing,
    Nudged,
    Woken,
}

pub(crate) struct Inbox<V> {
    waiting: Mutex<(Told, BTreeMap<Key, Update<V>>)>,
    reader: Recipient<Wake>,
    patience: Option<Patience<V>>,
}

impl<V> Inbox<V> {
    pub fn push(&self, update @ Update { key, old, new }: &Update<V>) {
        let (told, updates) = &mut *self.waiting.lock();
        if *told != Told::Woken {
            *told = self.tell(update, *told);
        }
        let fresh = || Update { key: key.clone(), old: old.clone(), new: None };
        let update = updates.entry(key.clone()).or_insert_with(fresh);
        update.new.clone_from(new);
        if update.old.is_none() && update.new.is_none() {
            updates.remove(key);
        }
    }

    fn tell(&self, update: &Update<V>, told: Told) -> Told {
        // A panic here would take the watcher with it.
        let can_wait = |patience: &&Patience<V>| contain(|| (patience.can_wait)(update)).unwrap_or(false);
        let Some(patience) = self.patience.as_ref().filter(can_wait) else {
            self.wake();
            return Told::Woken;
        };
        if told == Told::Nothing {
            patience.reader.do_send(Nudge);
        }
        Told::Nudged
    }

    pub fn wake(&self) {
        self.reader.do_send(Wake);
    }
}

/// Dereferences to its [`Store`], for looking things up.
pub struct Feed<V> {
    store: Store<V>,
    snapshot: Vec<(Key, Arc<V>)>,
    inbox: Arc<Inbox<V>>,
    life: Life,
}

impl<V: View> Feed<V> {
    /// `reader` is woken when updates begin to wait, and when the store first syncs.
    pub fn new(store: Store<V>, reader: Recipient<Wake>, life: Life) -> Self {
        Self::with_patience(store, reader, None, life)
    }

    pub(crate) fn with_patience(
        store: Store<V>,
        reader: Recipient<Wake>,
        patience: Option<Patience<V>>,
        life: Life,
    ) -> Self {
        let inbox = Arc::new(Inbox { waiting: Mutex::default(), reader, patience });
        Self { snapshot: store.subscribe(Arc::downgrade(&inbox)), store, inbox, life }
    }

    /// Hands over what has happened since the last call; the first call begins with every object, as new.
    /// A panic skips that one update.
    pub fn drain(&mut self, mut each: impl FnMut(&Update<V>)) {
        let snapshot = std::mem::take(&mut self.snapshot).into_iter();
        let (_, updates) = std::mem::take(&mut *self.inbox.waiting.lock());
        for update in
            snapshot.map(|(key, view)| Update { key, old: None, new: Some(view) }).chain(updates.into_values())
        {
            self.life.contain(&update.key, || each(&update));
        }
    }

    /// Drains the feed, and tells whether anything had happened.
    pub fn changed(&mut self) -> bool {
        let mut changed = false;
        self.drain(|_| changed = true);
        changed
    }
}

impl<V> Deref for Feed<V> {
    type Target = Store<V>;

    fn deref(&self) -> &Store<V> {
        &self.store
    }
}
