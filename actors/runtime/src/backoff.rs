//! Growing delays between retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double from `first` up to `most`, without end. There is no jitter, so that a replay repeats.
#[derive(Debug)]
pub struct Backoff {
    first: Duration,
    most: Duration,
    /// Every waiting write has a backoff, and few ever need it.
    delays: Option<Box<ExponentialBackoff>>,
}

impl Backoff {
    pub fn new(first: Duration, most: Duration) -> Self {
        Self { first, most, delays: None }
    }

    pub fn next_delay(&mut self) -> Duration {
        let policy = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.most).without_max_times();
        self.delays.get_or_insert_with(|| policy.build().into()).next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.delays = None;
    }
}
