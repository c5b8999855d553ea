//! When the API server last came back from an outage.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

/// Longer than any gap between two tries of one read.
const REMEMBERED: Duration = Duration::from_secs(180);

/// A read that starts to fail counts as an outage. One that keeps failing while others succeed does not, or a single
/// broken path would postpone every node's withdrawal for ever.
#[derive(Default)]
pub(super) struct Health {
    /// When each path last failed, unless it has been answered since.
    failing: BTreeMap<String, Instant>,
    down: bool,
    recovered: Option<Instant>,
}

impl Health {
    pub fn failed(&mut self, path: &str) {
        self.forget();
        self.down |= self.failing.insert(path.into(), Instant::now()).is_none();
    }

    pub fn answered(&mut self, path: &str) {
        self.forget();
        if std::mem::take(&mut self.down) | self.failing.remove(path).is_some() {
            self.recovered = Some(Instant::now());
        }
    }

    pub fn steady_for(&self) -> Duration {
        if self.down { Duration::ZERO } else { self.recovered.map_or(Duration::MAX, |time| time.elapsed()) }
    }

    fn forget(&mut self) {
        let now = Instant::now();
        self.failing.retain(|_, failed| now - *failed < REMEMBERED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_A_MINUTE: Duration = Duration::from_secs(30);

    #[tokio::test(start_paused = true)]
    async fn one_path_that_keeps_failing_is_no_outage_for_the_others_but_is_one_for_itself() {
        let mut health = Health::default();
        for _ in 0..20 {
            health.failed("/broken");
            health.answered("/sound");
            tokio::time::advance(HALF_A_MINUTE).await;
        }
        assert_eq!(health.steady_for(), 20 * HALF_A_MINUTE);
        health.answered("/broken");
        assert_eq!(health.steady_for(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_ends_with_the_first_answer() {
        let mut health = Health::default();
        assert_eq!(health.steady_for(), Duration::MAX);
        health.failed("/a");
        tokio::time::advance(HALF_A_MINUTE).await;
        assert_eq!(health.steady_for(), Duration::ZERO);
        health.answered("/b");
        tokio::time::advance(HALF_A_MINUTE).await;
        assert_eq!(health.steady_for(), HALF_A_MINUTE);
    }
}
