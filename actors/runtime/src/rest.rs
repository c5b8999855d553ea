//! Lets what arrives pile up for a moment, while the thread is being woken very often.
//!
//! The API server sends a list, an event or a reply in many small pieces, and waking for each costs more than reading it.

use std::{
    io,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// This many wake-ups within [`WINDOW`] begin a busy spell.
const MANY_WAKES: u32 = 50;
const WINDOW: Duration = Duration::from_millis(200);
const SPELL: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_millis(10);

/// A system that, in a busy spell, sleeps for 10 ms whenever it runs out of work.
pub fn resting_system() -> io::Result<actix::SystemRunner> {
    let wakes = Mutex::new(Wakes { count: 0, counted_from: Instant::now() });
    let before_waiting = move || {
        if wakes.lock().is_busy(Instant::now()) {
            std::thread::sleep(REST);
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(before_waiting).build()?;
    Ok(actix::System::with_tokio_rt(|| runtime))
}

struct Wakes {
    count: u32,
    /// Ahead of the present during a spell.
    counted_from: Instant,
}

impl Wakes {
    fn is_busy(&mut self, now: Instant) -> bool {
        match now.checked_duration_since(self.counted_from) {
            None => return true,
            Some(counted) if counted >= WINDOW => *self = Self { count: 1, counted_from: now },
            Some(_) if self.count + 1 < MANY_WAKES => self.count += 1,
            Some(_) => *self = Self { count: 0, counted_from: now + SPELL },
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frequent_wakes_begin_a_spell_and_it_ends_when_they_do() {
        let mut now = Instant::now();
        let mut wakes = Wakes { count: 0, counted_from: now };
        let mut rests_in = |count, milliseconds_apart| {
            let mut wake = || {
                now += Duration::from_millis(milliseconds_apart);
                wakes.is_busy(now)
            };
            (0..count).filter(|_| wake()).count()
        };
        assert_eq!(rests_in(1000, 5), 0);
        assert!(rests_in(1000, 1) > 900);
        assert!(rests_in(200, 5) < 200);
        assert_eq!(rests_in(1000, 5), 0);
    }
}
