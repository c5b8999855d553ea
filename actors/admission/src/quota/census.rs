//! How many pods name each quota and live in each namespace, with those that this replica has just admitted.

use std::collections::HashMap;

use headroom_model::{Key, Text, views::Pod};
use headroom_quota::rules::PodCounts;
use headroom_runtime::Feed;

use super::reservations::Reservations;

pub struct Census {
    feed: Feed<Pod>,
    by_label: Counts,
    by_namespace: Counts,
    /// The quota that each one's label names.
    expected: Reservations<Option<Text>>,
}

#[derive(Default)]
struct Counts(HashMap<Box<str>, usize>);

impl Counts {
    fn get(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn shift(&mut self, from: Option<&str>, to: Option<&str>) {
        if from == to {
            return;
        }
        for (name, step) in [(from, -1), (to, 1)] {
            let Some(name) = name else { continue };
            match self.0.get_mut(name) {
                Some(1) if step < 0 => drop(self.0.remove(name)),
                Some(count) => *count = count.saturating_add_signed(step),
                None if step > 0 => drop(self.0.insert(name.into(), 1)),
                None => {}
            }
        }
    }
}

impl Census {
    pub fn new(feed: Feed<Pod>) -> Self {
        Self { feed, by_label: Counts::default(), by_namespace: Counts::default(), expected: Reservations::default() }
    }

    pub fn catch_up(&mut self) {
        self.expected.expire();
        self.feed.drain(|update| {
            let sides = [update.old.as_deref(), update.new.as_deref()];
            let [from, to] = sides.map(|pod| pod?.quota.as_deref());
            self.by_label.shift(from, to);
            let [from, to] = sides.map(|pod| pod?.key.namespace());
            self.by_namespace.shift(from, to);
            self.expected.release_if(&update.key, |label| update.new.as_ref().is_some_and(|pod| pod.quota == *label));
        });
    }

    pub fn expect(&mut self, pod: Key, label: Option<&str>) {
        self.expected.expire();
        self.expected.hold(pod, label.map(Text::from));
    }

    /// Takes back one `expect`, and leaves those of other requests for the same pod.
    pub fn forget(&mut self, pod: &Key, label: Option<&str>) {
        let mut is_first = true;
        self.expected.release_if(pod, |held| held.as_deref() == label && std::mem::take(&mut is_first));
    }
}

impl PodCounts for Census {
    fn labelled(&self, quota: &str) -> usize {
        let names_it = |pod: &&Key| self.expected.of(pod).any(|label| label.as_deref() == Some(quota));
        self.by_label.get(quota) + self.expected.keys().filter(names_it).count()
    }

    fn living_in(&self, namespace: &str) -> usize {
        let expected = self.expected.keys().filter(|pod| pod.namespace() == Some(namespace));
        self.by_namespace.get(namespace) + expected.count()
    }
}
