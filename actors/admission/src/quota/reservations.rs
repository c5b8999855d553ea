//! What this replica has admitted and its watch has yet to show.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use headroom_model::Key;
use tokio::time::Instant;

/// Far longer than a healthy watch lags. It is also how long a request that failed after us can be in another's way.
pub const LIFETIME: Duration = Duration::from_secs(30);
/// A reservation also ends once this many have been made after it, which bounds their memory.
const MOST: usize = 4096;

pub struct Reservations<T> {
    held: BTreeMap<Key, (u64, T)>,
    /// Oldest first, with those that were released or replaced since.
    made: VecDeque<(Instant, u64, Key)>,
    serial: u64,
}

impl<T> Default for Reservations<T> {
    fn default() -> Self {
        Self { held: BTreeMap::new(), made: VecDeque::new(), serial: 0 }
    }
}

impl<T> Reservations<T> {
    pub fn hold(&mut self, key: Key, value: T) {
        self.serial += 1;
        self.made.push_back((Instant::now() + LIFETIME, self.serial, key.clone()));
        self.held.insert(key, (self.serial, value));
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.held.get(key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.held.iter().map(|(key, (_, value))| (key, value))
    }

    pub fn release_if(&mut self, key: &Key, is_over: impl FnOnce(&T) -> bool) {
        if self.get(key).is_some_and(is_over) {
            self.held.remove(key);
        }
    }

    /// Ends those whose time is up, and returns their keys.
    pub fn expire(&mut self) -> Vec<Key> {
        let (now, mut ended) = (Instant::now(), Vec::new());
        while self.made.front().is_some_and(|(expires, ..)| *expires <= now || self.made.len() > MOST)
            && let Some((_, serial, key)) = self.made.pop_front()
        {
            if self.held.get(&key).is_some_and(|(latest, _)| *latest == serial) {
                self.held.remove(&key);
                ended.push(key);
            }
        }
        ended
    }
}
