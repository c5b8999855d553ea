//! What a reconciler can do: queue keys, set timers, and say what should be stored.

use std::time::Duration;

use headroom_model::{Key, Timestamp, View};
use tokio::time::Instant;

use crate::{
    Desired, Event, Handle,
    queue::{Queue, Urgency},
    writer::{Claim, Intent, Submission},
};

/// No timer is shorter, so that one set for the past cannot spin, and none is longer, so that none overflows.
const TIMER_RANGE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(24 * 3600));

pub struct ReconcileContext {
    pub(super) owner: &'static str,
    pub(super) handle: Handle,
    pub(super) queue: Queue<Key>,
    /// That of the work at hand, which whatever it causes inherits.
    pub(super) urgency: Urgency,
    pub(super) submissions: Vec<Submission>,
}

impl ReconcileContext {
    pub(super) fn new(owner: &'static str, handle: Handle) -> Self {
        // An earlier life's wishes may rest on objects that have gone since, which this life will never hear of.
        let submissions = vec![Submission::RetractAll(owner)];
        Self { owner, handle, queue: Queue::default(), urgency: Urgency::Backlog, submissions }
    }

    pub fn now(&self) -> Timestamp {
        self.handle.clock.now()
    }

    pub fn enqueue(&mut self, key: Key) {
        self.queue.push(key, self.urgency);
    }

    /// For a change that touches many keys at once: these and their writes yield to live changes.
    pub fn enqueue_backlog(&mut self, key: Key) {
        self.queue.push(key, Urgency::Backlog);
    }

    /// Reconciles `key` at `time` at the latest. The earliest time asked for holds, and reconciling clears it.
    pub fn enqueue_at(&mut self, key: Key, time: Timestamp) {
        let delay = self.handle.clock.until(time).clamp(TIMER_RANGE.0, TIMER_RANGE.1);
        self.queue.push_at(key, Instant::now() + delay);
    }

    /// Has the writer bring the object to this state, in place of whatever this reconciler wanted for it before.
    pub fn ensure<D: Desired>(&mut self, key: Key, desired: D) {
        let intent = Intent::new(self.handle.store(), &key, desired);
        self.submissions.push(Submission::Ensure(self.claim::<D::View>(key), intent, self.urgency));
    }

    /// Like [`ensure`](Self::ensure), for a write that is in no hurry.
    pub fn ensure_in_backlog<D: Desired>(&mut self, key: Key, desired: D) {
        let urgency = std::mem::replace(&mut self.urgency, Urgency::Backlog);
        self.ensure(key, desired);
        self.urgency = urgency;
    }

    /// Takes back what this reconciler wanted for the object, if it is not yet written.
    pub fn retract<V: View>(&mut self, key: Key) {
        self.submissions.push(Submission::Retract(self.claim::<V>(key)));
    }

    /// Logs an Event, and records it in the cluster if this replica leads.
    pub fn report(&mut self, event: Event) {
        self.submissions.push(Submission::Event(event));
    }

    fn claim<V: View>(&self, key: Key) -> Claim {
        Claim { kind: V::KIND, key, owner: self.owner }
    }

    pub(super) fn submit(&mut self) {
        if !self.submissions.is_empty() {
            self.handle.outbox.submit(std::mem::take(&mut self.submissions));
        }
    }
}
