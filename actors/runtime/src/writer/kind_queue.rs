//! The writes that wait for one kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use headroom_model::{Key, Timestamp};
use tokio::time::Instant;

use super::{
    Claim, Intent,
    intent::{Outcome, Plan},
    rate_limit::Limiter,
};
use crate::{
    Backoff, ChildHandle,
    cluster::ClusterError,
    queue::{Queue, Urgency},
};

/// The client speaks HTTP/1.1, so each write in flight is a connection, with about 70 kB of buffers.
const MOST_IN_FLIGHT: usize = 8;
/// A claim that has failed this often in a row, conflicts aside, makes way for the others.
const CHRONIC: u32 = 3;
/// How long a claim waits when another owner's write to the same object is in flight.
const TAKING_TURNS: Duration = Duration::from_millis(20);

pub(super) struct Wanted {
    pub intent: Intent,
    /// Since when the stored object has differed, without a break.
    pub since: Timestamp,
    backoff: Backoff,
    failing: bool,
    failures: u32,
}

pub(super) struct KindQueue {
    /// Only what differs from the stored object, or might once the write in flight has landed.
    pub wanted: BTreeMap<Claim, Wanted>,
    queue: Queue<Claim>,
    /// Served last and with half the connections, so that however many fail or hang, they hold up no other.
    chronic: Queue<Claim>,
    /// One write at a time for each object.
    in_flight: BTreeMap<Key, &'static str>,
    /// Claims whose write is in flight, and that were replaced meanwhile.
    superseded: BTreeSet<Claim>,
    limiter: Limiter,
    /// Leave from the limiter that a needless write left unused.
    has_token: bool,
    pub skipped: prometheus::IntCounter,
}

pub(super) enum Next {
    Send(Claim, Intent, Plan),
    /// Nothing to send until then, or until something else happens.
    Rest(Option<Instant>),
}

impl KindQueue {
    pub fn new(limiter: Limiter, skipped: prometheus::IntCounter) -> Self {
        Self {
            wanted: BTreeMap::new(),
            queue: Queue::default(),
            chronic: Queue::default(),
            in_flight: BTreeMap::new(),
            superseded: BTreeSet::new(),
            limiter,
            has_token: false,
            skipped,
        }
    }

    pub fn want(&mut self, claim: Claim, intent: Intent, urgency: Urgency, now: Timestamp, child_handle: &ChildHandle) {
        let sending = self.in_flight.get(&claim.key) == Some(&claim.owner);
        if !sending && is_met(&claim, &intent, child_handle) {
            self.skipped.inc();
            return self.retract(&claim);
        }
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
        let fresh = Wanted { intent: intent.clone(), since: now, backoff, failing: false, failures: 0 };
        let wanted = self.wanted.entry(claim.clone()).or_insert(fresh);
        wanted.intent = intent;
        if sending {
            self.superseded.insert(claim);
        } else if !wanted.failing {
            // An object that the server refuses keeps its backoff, however often it is decided anew.
            self.queue.push(claim, urgency);
        }
    }

    pub fn retract(&mut self, claim: &Claim) {
        self.wanted.remove(claim);
        self.queue.remove(claim);
        self.chronic.remove(claim);
    }

    pub fn retract_all(&mut self, owner: &str) {
        let claims: Vec<_> = self.wanted.keys().filter(|claim| claim.owner == owner).cloned().collect();
        claims.iter().for_each(|claim| self.retract(claim));
    }

    fn has_ready(&self) -> bool {
        let ready = |queue: &Queue<Claim>, most| queue.depth() > 0 && self.in_flight.len() < most;
        ready(&self.queue, MOST_IN_FLIGHT) || ready(&self.chronic, MOST_IN_FLIGHT / 2)
    }

    /// Forgets what someone else has brought about, so that a standby holds nothing for objects long gone.
    pub fn sweep(&mut self, child_handle: &ChildHandle) {
        let idle = self.wanted.iter().filter(|(claim, _)| !self.in_flight.contains_key(&claim.key));
        let met = idle.filter(|(claim, wanted)| is_met(claim, &wanted.intent, child_handle));
        met.map(|(claim, _)| claim.clone()).collect::<Vec<_>>().iter().for_each(|claim| self.retract(claim));
    }

    pub fn next(&mut self, child_handle: &ChildHandle) -> Next {
        self.queue.release_due();
        self.chronic.release_due();
        while self.has_ready() {
            if !self.has_token {
                if let Err(time) = self.limiter.take() {
                    return Next::Rest(Some(time));
                }
                self.has_token = true;
            }
            let Some((claim, _, wait)) = self.queue.pop().or_else(|| self.chronic.pop()) else { break };
            if self.in_flight.contains_key(&claim.key) {
                self.queue.push_at(claim, Instant::now() + TAKING_TURNS);
                continue;
            }
            let Some(intent) = self.wanted.get(&claim).map(|wanted| wanted.intent.clone()) else { continue };
            let Some(plan) = child_handle.contain(&claim.key, || intent.plan()) else {
                self.finish(claim, Outcome::Failed(ClusterError::Other("computing the write panicked".into())));
                continue;
            };
            let Some(plan) = plan else {
                self.skipped.inc();
                self.retract(&claim);
                continue;
            };
            child_handle.waited_in_queue(wait);
            self.has_token = false;
            self.in_flight.insert(claim.key.clone(), claim.owner);
            return Next::Send(claim, intent, plan);
        }
        Next::Rest(self.queue.next_due().into_iter().chain(self.chronic.next_due()).min())
    }

    pub fn finish(&mut self, claim: Claim, outcome: Outcome) {
        self.in_flight.remove(&claim.key);
        let superseded = self.superseded.remove(&claim);
        let Some(wanted) = self.wanted.get_mut(&claim) else { return };
        wanted.failing = matches!(outcome, Outcome::Failed(_));
        if !wanted.failing {
            wanted.failures = 0;
        }
        if matches!(outcome, Outcome::Written) {
            wanted.backoff.reset();
        }
        let at_least = match outcome {
            Outcome::Failed(error) => {
                let (kind, object) = (claim.kind.name, &claim.key);
                if error.is(409) {
                    tracing::debug!(kind, %object, "a write met a conflict and will be recomputed");
                } else {
                    wanted.failures = wanted.failures.saturating_add(1);
                    tracing::warn!(kind, %object, %error, "a write failed and will be retried");
                }
                error.retry_after()
            }
            _ if superseded => return self.queue.push(claim, Urgency::Live),
            Outcome::Held(at_least) => at_least,
            Outcome::Written | Outcome::Needless => return self.retract(&claim),
        };
        let queue = if wanted.failures < CHRONIC { &mut self.queue } else { &mut self.chronic };
        queue.push_at(claim, Instant::now() + wanted.backoff.next_delay().max(at_least));
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }
}

/// Whether the stored object needs no write. After a panic that is unknown, so the write is kept and retried.
fn is_met(claim: &Claim, intent: &Intent, child_handle: &ChildHandle) -> bool {
    child_handle.contain(&claim.key, || intent.plan().is_none()).unwrap_or(false)
}
