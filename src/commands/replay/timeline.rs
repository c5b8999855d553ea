//! What the nodes lend over a replay. Its size depends on the nodes, and not on how long the replay is.

use std::collections::BTreeMap;

use anyhow::Result;
use headroom_model::{Key, Kind, Quantity, Timestamp, kind};
use headroom_node_resource::desired::LENT;
use headroom_runtime::cluster::Written;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::writes::WriteCounts;
use crate::commands::lent::Lent;
use headroom_replay::Observer;

/// About one for each pixel of a chart's width.
const MAX_SAMPLES: usize = 600;
const MAX_LISTED_WITHDRAWALS: usize = 20;

/// Lent amounts that change in steps, with their time-weighted mean and their minimum.
#[derive(Clone, Copy, Default)]
pub struct TimeWeighted {
    pub now: Lent,
    /// Milliseconds from the start.
    since: i64,
    area: [i128; 4],
    lowest: Option<Lent>,
}

impl TimeWeighted {
    fn set(&mut self, at: i64, lent: Lent) {
        if at > self.since {
            self.area = std::array::from_fn(|i| self.area[i] + i128::from(self.now.0[i]) * i128::from(at - self.since));
            (self.lowest, self.since) = (Some(self.lowest()), at);
        }
        self.now = lent;
    }

    /// Ignores an amount that was replaced at the instant it was set.
    pub fn lowest(&self) -> Lent {
        self.lowest.map_or(self.now, |lowest| lowest.combine(self.now, i64::min))
    }

    pub fn mean(mut self, length: i64) -> Lent {
        self.set(length, self.now);
        if length > 0 { Lent(self.area.map(|area| (area / i128::from(length)) as i64)) } else { self.now }
    }
}

/// The cluster's totals from `at`, in milliseconds from the start. The counts are cumulative.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub at: i64,
    pub lent: Lent,
    pub withdrawals: u64,
    pub writes: u64,
}

#[derive(Clone, Serialize)]
pub struct Withdrawal {
    pub time: Timestamp,
    pub node: Key,
    /// What the node lent until then.
    pub lent: Lent,
}

#[derive(Default)]
pub struct Timeline {
    start: Timestamp,
    pub total: TimeWeighted,
    pub nodes: BTreeMap<Key, TimeWeighted>,
    pub samples: Vec<Sample>,
    /// Only the last sample is kept of each bucket of 2^`bucket_bits` milliseconds.
    bucket_bits: u32,
    pub latest: Sample,
    pub first_withdrawals: Vec<Withdrawal>,
    pub writes: WriteCounts,
}

impl Timeline {
    fn lend(&mut self, time: Option<Timestamp>, node: &Key, lent: Lent) {
        let at = time.map_or(0, |time| self.elapsed(time));
        let level = self.nodes.entry(node.clone()).or_default();
        let total = self.total.now.combine(level.now, i64::saturating_sub).combine(lent, i64::saturating_add);
        level.set(at, lent);
        self.total.set(at, total);
        self.sample(at);
    }

    pub fn elapsed(&self, time: Timestamp) -> i64 {
        time.duration_since(self.start).as_millis() as i64
    }

    fn sample(&mut self, at: i64) {
        self.latest = Sample { at, lent: self.total.now, ..self.latest };
        // The sample at the very start stays, so that every line begins at the axis.
        let bucket = |sample: &Sample, bucket_bits: u32| (sample.at > 0).then_some(sample.at >> bucket_bits);
        self.samples.pop_if(|last| bucket(last, self.bucket_bits) == bucket(&self.latest, self.bucket_bits));
        self.samples.push(self.latest);
        while self.samples.len() > MAX_SAMPLES {
            self.bucket_bits += 1;
            let buckets = self.samples.chunk_by(|a, b| bucket(a, self.bucket_bits) == bucket(b, self.bucket_bits));
            self.samples = buckets.filter_map(<[_]>::last).copied().collect();
        }
    }

    /// In a merge patch an absent resource is unchanged, and null removes it.
    fn node_patched(&mut self, time: Timestamp, node: &Key, patch: &Value) {
        let before = self.nodes.get(node).map(|level| level.now).unwrap_or_default();
        let patched = LENT.map(|name| patch["status"]["allocatable"].get(name));
        if patched.iter().flatten().any(|amount| amount.is_null()) {
            self.latest.withdrawals += 1;
            if self.first_withdrawals.len() < MAX_LISTED_WITHDRAWALS {
                self.first_withdrawals.push(Withdrawal { time, node: node.clone(), lent: before });
            }
        }
        self.lend(Some(time), node, Lent(std::array::from_fn(|i| patched[i].map_or(before.0[i], amount))));
    }
}

fn amount(quantity: &Value) -> i64 {
    Quantity::deserialize(quantity).map_or(0, Quantity::units)
}

impl Observer for Timeline {
    fn started(&mut self, time: Timestamp) {
        self.start = time;
    }

    fn wrote(&mut self, time: Timestamp, written: Written) -> Result<()> {
        self.writes.add(&written);
        self.latest.writes += 1;
        match written.write.body().filter(|_| written.kind == kind::NODE) {
            Some(patch) => self.node_patched(time, &written.key, patch),
            None => self.sample(self.elapsed(time)),
        }
        Ok(())
    }

    fn applied(&mut self, time: Option<Timestamp>, kind: &'static Kind, key: &Key, object: Option<&Value>) {
        if kind == kind::NODE {
            let lent = object.map(|node| Lent(LENT.map(|name| amount(&node["status"]["allocatable"][name]))));
            self.lend(time, key, lent.unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_changes_keeps_few_samples_and_an_exact_mean_and_low() {
        const DAY: i64 = 86_400;
        let mut timeline = Timeline::default();
        timeline.lend(None, &"a".into(), Lent([1; 4]));
        for second in 0..DAY {
            let cpu = if second == 777 { 3 } else { 1000 + second % 2 * 2000 };
            timeline.lend(Timestamp::from_second(second).ok(), &"a".into(), Lent([cpu; 4]));
        }
        assert!((MAX_SAMPLES / 2..=MAX_SAMPLES).contains(&timeline.samples.len()));
        assert_eq!((timeline.samples[0].at, timeline.samples[0].lent.0[0]), (0, 1000));
        assert_eq!((timeline.total.mean(DAY * 1000).0[0], timeline.total.lowest().0[0]), (1999, 3));
    }
}
