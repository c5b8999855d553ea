//! The time of day, real or virtual. Delays always run on tokio's clock, which a replay pauses.

use std::{sync::Arc, time::Duration};

use headroom_model::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The default is the system's clock.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<Mutex<Virtual>>>);

#[derive(Clone, Copy, Debug)]
struct Virtual {
    reading: Timestamp,
    /// When `reading` was taken; `None` while the clock is paused.
    running_since: Option<Instant>,
}

impl Clock {
    /// A virtual clock that is paused at `time` until it is [run](Self::run).
    pub fn paused_at(time: Timestamp) -> Self {
        Self(Some(Arc::new(Mutex::new(Virtual { reading: time, running_since: None }))))
    }

    /// Lets a virtual clock follow tokio's from here on.
    pub fn run(&self) {
        self.set(Some(Instant::now()));
    }

    /// Pauses a virtual clock at its current time.
    pub fn pause(&self) {
        self.set(None);
    }

    fn set(&self, running_since: Option<Instant>) {
        let reading = self.now();
        if let Some(clock) = &self.0 {
            *clock.lock() = Virtual { reading, running_since };
        }
    }

    pub fn is_virtual(&self) -> bool {
        self.0.is_some()
    }

    /// Sets a virtual clock to `time`, and pauses it.
    pub fn pause_at(&self, time: Timestamp) {
        if let Some(clock) = &self.0 {
            *clock.lock() = Virtual { reading: time, running_since: None };
        }
    }

    pub fn now(&self) -> Timestamp {
        let Some(clock) = &self.0 else { return Timestamp::now() };
        let Virtual { reading, running_since } = *clock.lock();
        let elapsed = running_since.map_or(Duration::ZERO, |since| since.elapsed());
        reading.checked_add(elapsed).unwrap_or(Timestamp::MAX)
    }

    /// Zero if `time` has passed.
    pub fn until(&self, time: Timestamp) -> Duration {
        time.duration_since(self.now()).try_into().unwrap_or_default()
    }
}
