//! The eviction of one pod or one gang. Once a member has gone, the rest follow.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use headroom_model::{
    Key, Timestamp,
    views::{Pod, pod::Phase},
};
use headroom_runtime::{Handle, ReconcileContext, Store};

use crate::writes::{Action, Outcome, PodWrite};

/// How often, and for how long, the members that a partly evicted gang has left are tried again.
const RETRY: Duration = Duration::from_secs(20);
const GIVE_UP: Duration = Duration::from_secs(300);

/// Shared by the writes that evict one gang.
pub struct Cause {
    /// The pod that needs the room.
    pub waiting: Arc<Pod>,
    /// The text of the Event.
    pub message: String,
    has_begun: AtomicBool,
    /// An eviction went unanswered, and may have been carried out.
    pub is_in_doubt: AtomicBool,
}

impl Cause {
    /// Whether a member has been evicted.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    pub fn begin(&self) {
        self.has_begun.store(true, Ordering::Relaxed);
    }
}

pub struct Victim {
    pub key: Key,
    uid: Box<str>,
    /// False if it was refused, went unanswered or was cancelled.
    pub outcome: Outcome,
}

impl Victim {
    /// The pod, unless it has ended, is terminating or was replaced by another of its name.
    pub fn running(&self, pods: &Store<Pod>) -> Option<Arc<Pod>> {
        let pod = pods.stored(self.key.as_str()).filter(|stored| stored.uid == self.uid)?.view;
        (!pod.terminating && pod.phase != Phase::Finished).then_some(pod)
    }
}

pub struct Eviction {
    pub cause: Arc<Cause>,
    pub victims: Vec<Victim>,
    retry_at: Timestamp,
    give_up_at: Timestamp,
}

impl Eviction {
    pub fn start(
        members: &[Arc<Pod>],
        waiting: Arc<Pod>,
        message: String,
        handle: &Handle,
        term: Option<u64>,
        cx: &mut ReconcileContext,
    ) -> Self {
        let (pods, cause) = (
            handle.store::<Pod>(),
            Arc::new(Cause { waiting, message, has_begun: false.into(), is_in_doubt: false.into() }),
        );
        let evict = |pod: &Arc<Pod>| {
            let uid = pods.stored(pod.key.as_str())?.uid;
            let outcome = match PodWrite::new(handle, term, pod, Action::Evict(cause.clone())) {
                Some(write) => send(pod, write, cx),
                // It has just changed, and follows if another member goes.
                None => Arc::new(false.into()),
            };
            Some(Victim { key: pod.key.clone(), uid, outcome })
        };
        let victims = members.iter().filter_map(evict).collect();
        Self { cause, victims, retry_at: cx.now(), give_up_at: cx.now() + GIVE_UP }
    }

    /// Evicts the rest once one member has gone. Returns whether it should be called again.
    pub fn finish(&mut self, handle: &Handle, term: Option<u64>, cx: &mut ReconcileContext) -> bool {
        let (pods, now) = (handle.store::<Pod>(), cx.now());
        let has_failed = |victim: &Victim| victim.outcome.get() == Some(&false);
        if self.cause.is_in_doubt.load(Ordering::Relaxed)
            && self.victims.iter().any(|victim| has_failed(victim) && victim.running(&pods).is_none())
        {
            self.cause.begin();
        }
        if self.cause.has_begun() && (self.retry_at..self.give_up_at).contains(&now) {
            for victim in self.victims.iter_mut().filter(|victim| has_failed(victim)) {
                if let Some(pod) = victim.running(&pods)
                    && let Some(write) = PodWrite::new(handle, term, &pod, Action::Evict(self.cause.clone()))
                {
                    victim.outcome = send(&pod, write, cx);
                    self.retry_at = now + RETRY;
                }
            }
        }
        now < self.give_up_at && self.victims.iter().any(|victim| victim.running(&pods).is_some())
    }
}

fn send(pod: &Pod, write: PodWrite, cx: &mut ReconcileContext) -> Outcome {
    let outcome = write.outcome.clone();
    cx.ensure(pod.key.clone(), write);
    outcome
}
