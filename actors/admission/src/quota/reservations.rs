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
    /// Oldest first, and never empty. Of several requests for one object, any may be the one that is stored.
    held: BTreeMap<Key, Vec<(u64, T)>>,
    /// Oldest first, with those that were released since.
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
        self.held.entry(key).or_default().push((self.serial, value));
    }

    /// Oldest first.
    pub fn of(&self, key: &Key) -> impl DoubleEndedIterator<Item = &T> + use<'_, T> {
        self.held.get(key).into_iter().flatten().map(|(_, value)| value)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.held.keys()
    }

    pub fn release_if(&mut self, key: &Key, mut is_over: impl FnMut(&T) -> bool) {
        self.release(key, |(_, value)| is_over(value));
    }

    /// Returns whether any ended.
    fn release(&mut self, key: &Key, is_over: impl FnMut(&mut (u64, T)) -> bool) -> bool {
        let Some(held) = self.held.get_mut(key) else { return false };
        let ended = held.extract_if(.., is_over).count();
        if held.is_empty() {
            self.held.remove(key);
        }
        ended > 0
    }

    /// Ends those whose time is up, and returns their keys.
    pub fn expire(&mut self) -> Vec<Key> {
        let (now, mut ended) = (Instant::now(), Vec::new());
        while self.made.front().is_some_and(|(expires, ..)| *expires <= now || self.made.len() > MOST)
            && let Some((_, serial, key)) = self.made.pop_front()
        {
            if self.release(&key, |(made, _)| *made == serial) {
                ended.push(key);
            }
        }
        ended
    }
}
