//! Growing delays between retries.

use std::time::Duration;

/// Delays that double from `first` up to `most`, without end. There is no jitter, so that a replay repeats.
#[derive(Debug)]
pub struct Backoff {
    policy: backon::ExponentialBuilder,
    delays: backon::ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, most: Duration) -> Self {
        let policy = backon::ExponentialBuilder::new().with_min_delay(first).with_max_delay(most).without_max_times();
        Self { policy, delays: backon::BackoffBuilder::build(policy) }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.delays = backon::BackoffBuilder::build(self.policy);
    }
}
