//! What a reconciler can do: queue keys, set timers, and say what should be stored.

use std::time::Duration;

use headroom_model::{Key, Timestamp, View};
use prometheus::IntCounterVec;
use tokio::time::Instant;

use crate::{
    Desired, Event, Handle,
    queue::{Priority, Queue},
    writer::{self, PendingCount, PendingWrite, Submission, WriteKey},
};

/// No timer is shorter, so that one set for the past cannot spin, and none is longer, so that none overflows.
const TIMER_RANGE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(24 * 3600));

pub struct ReconcileContext {
    pub(super) owner: &'static str,
    pub(super) handle: Handle,
    pub(super) queue: Queue<Key>,
    /// The priority of the key being reconciled. Keys and writes that it causes get the same.
    pub(super) priority: Priority,
    pub(super) submissions: Vec<Submission>,
    pending: PendingCount,
    skipped: IntCounterVec,
}

impl ReconcileContext {
    pub(super) fn new(owner: &'static str, handle: Handle) -> Self {
        // Writes queued before a restart may concern objects that were deleted since, of which no update will come.
        let submissions = vec![Submission::RetractAll(owner)];
        let (queue, pending, skipped) = (Queue::default(), PendingCount::default(), writer::skipped(&handle));
        Self { owner, handle, queue, priority: Priority::Backlog, submissions, pending, skipped }
    }

    pub fn now(&self) -> Timestamp {
        self.handle.clock.now()
    }

    pub fn enqueue(&mut self, key: Key) {
        self.queue.push(key, self.priority);
    }

    /// For a change that touches many keys at once: these and their writes yield to live changes.
    pub fn enqueue_backlog(&mut self, key: Key) {
        self.queue.push(key, Priority::Backlog);
    }

    /// Reconciles `key` no later than `time`. A reconcile before then cancels the timer.
    pub fn enqueue_at(&mut self, key: Key, time: Timestamp) {
        let delay = self.handle.clock.until(time).clamp(TIMER_RANGE.0, TIMER_RANGE.1);
        self.queue.push_at(key, Instant::now() + delay);
    }

    /// Asks the writer to bring the object to this state. It replaces this reconciler's earlier request for the object.
    pub fn ensure<D: Desired>(&mut self, key: Key, desired: D) {
        let pending = PendingWrite::new(self.handle.store(), &key, desired, &self.pending);
        self.submissions.push(Submission::Ensure(self.write_key::<D::View>(key), pending, self.priority));
    }

    /// Like [`ensure`](Self::ensure), at backlog priority.
    pub fn ensure_in_backlog<D: Desired>(&mut self, key: Key, desired: D) {
        let priority = std::mem::replace(&mut self.priority, Priority::Backlog);
        self.ensure(key, desired);
        self.priority = priority;
    }

    /// Cancels this reconciler's pending write to the object.
    pub fn retract<V: View>(&mut self, key: Key) {
        if !self.pending.is_zero() {
            self.submissions.push(Submission::Retract(self.write_key::<V>(key)));
        }
    }

    /// In place of [`ensure`](Self::ensure), where the reconciler has seen that the stored object needs no write.
    pub fn skip<V: View>(&mut self, key: Key) {
        self.skipped.with_label_values(&[V::KIND.name]).inc();
        self.retract::<V>(key);
    }

    /// Logs an Event, and records it in the cluster if this replica leads.
    pub fn report(&mut self, event: Event) {
        self.submissions.push(Submission::Event(event));
    }

    fn write_key<V: View>(&self, key: Key) -> WriteKey {
        WriteKey { kind: V::KIND, key, owner: self.owner }
    }

    pub(super) fn submit(&mut self) {
        if !self.submissions.is_empty() {
            self.handle.writer_address.submit(std::mem::take(&mut self.submissions));
        }
    }
}
