//! Counts the real overruns of koordlet's eviction threshold, whether or not `overrunRiskPercent` is set.

use std::time::Duration;

use ahash::HashMap;
use headroom_model::{Key, Timestamp, settings::Settings, views::Node};
use headroom_risk::{Outcome, PerResource, Reading, Tracker, Usage, batch_lent, eviction_threshold};
use headroom_runtime::{Handle, Page};
use prometheus::IntCounter;

use crate::{Decision, State};

/// The lent amount is sampled about every ten minutes, and compared with the peak usage of the next hour. That takes
/// about 0.5 kB for each node.
const SPACING: Duration = Duration::from_secs(570);

pub struct Overruns {
    /// With the time of the last report that each has had.
    trackers: HashMap<Key, (Timestamp, Tracker)>,
    checked: PerResource<IntCounter>,
    overrun: PerResource<IntCounter>,
}

impl Overruns {
    pub fn new(handle: &Handle) -> Self {
        let counters = |name, help| {
            let family = handle.metrics.counter(Page::Main, name, help, &["resource"]);
            PerResource { cpu: "cpu", memory: "memory" }.map(|resource| family.with_label_values(&[resource]))
        };
        Self {
            trackers: HashMap::default(),
            checked: counters(
                "headroom_checked_node_seconds_total",
                "Time of lending nodes that was checked for overruns.",
            ),
            overrun: counters("headroom_overrun_node_seconds_total", "The part of that time in which they overran."),
        }
    }

    /// `node`'s allocatable still has the batch amounts that were computed from the previous report.
    pub fn observe(&mut self, name: &Key, node: &Node, decision: &Decision, settings: &Settings, now: Timestamp) {
        let Some(report) = decision.report().filter(|_| decision.state == State::Lending) else {
            return self.forget(name);
        };
        let (last, tracker) =
            self.trackers.entry(name.clone()).or_insert_with(|| (Timestamp::MIN, Tracker::new(SPACING)));
        if std::mem::replace(last, report.time) == report.time {
            return;
        }
        let reading = Reading::new(node, eviction_threshold(settings, node), Usage::of(report).above_batch);
        tracker.report(report.made(now), reading, batch_lent(node), |Outcome { seconds, overrun, .. }| {
            let seconds = seconds.round() as u64;
            self.checked.as_ref().map(|counter| counter.inc_by(seconds));
            self.overrun.as_ref().zip(overrun, |counter, overran| counter.inc_by(seconds * u64::from(overran)));
        });
    }

    pub fn forget(&mut self, name: &Key) {
        self.trackers.remove(name);
    }
}
