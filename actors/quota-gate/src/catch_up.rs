//! Keeps a new leader from lifting until its watch has shown every lift that the last leader made.
//!
//! It changes one waiting pod, and waits for the watch to deliver that change. A watch is in order, so everything
//! earlier has then arrived too. A consistent list would show the same at the cost of reading every pod.

use std::{sync::Arc, time::Duration};

use headroom_model::{ResourceVersion, Timestamp, views::Pod};
use headroom_runtime::{AnyStore, Handle, ReconcileContext, Store};

use crate::writes::{Action, Outcome, PodWrite};

/// After this long another pod is tried as well, in case the first cannot be written.
const NEXT_POD: Duration = Duration::from_secs(1);
/// After a restore of etcd, the version that is awaited may never come.
const START_OVER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct CatchUp {
    /// It begins only once there is a pod to lift, so that a restart writes nothing otherwise.
    pub is_wanted: bool,
    pub is_done: bool,
    attempts: Vec<Outcome>,
    attempted_at: Option<Timestamp>,
    awaited: Option<ResourceVersion>,
}

impl CatchUp {
    /// Call this before draining the pods. Returns whether it has just caught up.
    pub fn advance(&mut self, pods: &Store<Pod>) -> bool {
        if self.is_done || !self.attempts.iter().any(|outcome| outcome.get() == Some(&true)) {
            return false;
        }
        // The reply to the write is in the store by now.
        self.awaited = self.awaited.or_else(|| pods.newest());
        self.is_done = pods.cursor() >= self.awaited;
        self.is_done
    }

    pub fn write(&mut self, waiting: &[&Arc<Pod>], handle: &Handle, term: u64, cx: &mut ReconcileContext) {
        let patience = if self.awaited.is_some() { START_OVER } else { NEXT_POD };
        if waiting.is_empty() || self.attempted_at.is_some_and(|time| cx.now() < time + patience) {
            return;
        }
        if self.awaited.is_some() {
            *self = Self { is_wanted: true, ..Self::default() };
        }
        let pod = waiting[self.attempts.len() % waiting.len()];
        if let Some(write) = PodWrite::new(handle, Some(term), pod, Action::Touch(cx.now())) {
            self.attempts.push(write.outcome.clone());
            self.attempted_at = Some(cx.now());
            cx.ensure(pod.key.clone(), write);
        }
    }
}
