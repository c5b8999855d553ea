//! A queue that holds each key once, lets live changes overtake a backlog, and keeps keys for later.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Something just changed.
    Live,
    /// Start-up, or an edit that touches everything.
    Backlog,
}

/// A key's place: by urgency, then by arrival.
type Place = (Urgency, u64);

pub(crate) struct Queue<K> {
    line: BTreeMap<Place, (K, Instant)>,
    places: BTreeMap<K, Place>,
    arrivals: u64,
    schedule: BTreeSet<(Instant, K)>,
    due: BTreeMap<K, Instant>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self {
            line: BTreeMap::new(),
            places: BTreeMap::new(),
            arrivals: 0,
            schedule: BTreeSet::new(),
            due: BTreeMap::new(),
        }
    }
}

impl<K: Clone + Ord> Queue<K> {
    /// A key that already waits keeps its place, unless it has become more urgent.
    pub fn push(&mut self, key: K, urgency: Urgency) {
        let since = match self.places.get(&key) {
            Some((held, _)) if *held <= urgency => return,
            Some(place) => self.line.remove(place).map(|(_, since)| since),
            None => None,
        };
        self.arrivals += 1;
        self.places.insert(key.clone(), (urgency, self.arrivals));
        self.line.insert((urgency, self.arrivals), (key, since.unwrap_or_else(Instant::now)));
    }

    /// The earliest of the times asked for holds.
    pub fn push_at(&mut self, key: K, time: Instant) {
        if self.due.get(&key).is_none_or(|due| time < *due) {
            self.unschedule(&key);
            self.due.insert(key.clone(), time);
            self.schedule.insert((time, key));
        }
    }

    /// The next key, with how long it waited. Any time set for it is forgotten.
    pub fn pop(&mut self) -> Option<(K, Urgency, Duration)> {
        let ((urgency, _), (key, since)) = self.line.pop_first()?;
        self.places.remove(&key);
        self.unschedule(&key);
        Some((key, urgency, since.elapsed()))
    }

    pub fn remove(&mut self, key: &K) {
        self.places.remove(key).and_then(|place| self.line.remove(&place));
        self.unschedule(key);
    }

    /// Puts the keys whose time has come into line.
    pub fn release_due(&mut self) {
        let now = Instant::now();
        while let Some((_, key)) = self.schedule.first().filter(|(due, _)| *due <= now).cloned() {
            self.unschedule(&key);
            self.push(key, Urgency::Live);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    pub fn depth(&self) -> usize {
        self.line.len()
    }

    fn unschedule(&mut self, key: &K) {
        if let Some((key, due)) = self.due.remove_entry(key) {
            self.schedule.remove(&(due, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut Queue<char>) -> String {
        queue.release_due();
        std::iter::from_fn(|| queue.pop()).map(|(key, ..)| key).collect()
    }

    #[test]
    fn a_live_change_overtakes_the_backlog_and_no_key_comes_twice() {
        let mut queue = Queue::default();
        "abcb".chars().for_each(|key| queue.push(key, Urgency::Backlog));
        "dcd".chars().for_each(|key| queue.push(key, Urgency::Live));
        assert_eq!(drain(&mut queue), "dcab");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_comes_at_the_earliest_time_asked_for() {
        let mut queue = Queue::default();
        for (key, seconds) in [('a', 9), ('a', 2), ('a', 5), ('b', 3)] {
            queue.push_at(key, Instant::now() + Duration::from_secs(seconds));
        }
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(drain(&mut queue), "a");
        tokio::time::advance(Duration::from_secs(9)).await;
        assert_eq!(drain(&mut queue), "b");
    }
}
