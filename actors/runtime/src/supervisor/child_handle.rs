//! A running child's handle to its supervisor, for reporting its state and recording its metrics.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use actix::Addr;
use headroom_model::Key;
use prometheus::{Gauge, Histogram, HistogramTimer, IntCounter};

use super::{Notice, State, SupervisorActor};
use crate::{Metrics, Page, catch_panic};

const SECONDS: &[f64] = &[0.000_1, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0];

#[derive(Clone)]
pub struct ChildHandle {
    pub(super) supervisor: Addr<SupervisorActor>,
    pub(super) id: InstanceId,
    pub(super) metric_set: Arc<MetricSet>,
    pub(super) missed_update: Arc<AtomicBool>,
}

/// Identifies one start of one child, so that a late message from before a restart is ignored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct InstanceId {
    pub child: usize,
    pub start: u64,
}

impl ChildHandle {
    pub fn name(&self) -> &str {
        &self.metric_set.actor
    }

    pub fn ready(&self) {
        self.supervisor.do_send(Notice::State(self.id, State::Running, None));
    }

    /// Reports that the child is retrying something that failed. Children that do not depend on it start meanwhile.
    pub fn waits(&self, state: State, reason: String) {
        self.supervisor.do_send(Notice::State(self.id, state, Some(reason)));
    }

    /// Counts one message, and times it until the guard is dropped.
    pub fn handling(&self) -> HistogramTimer {
        self.metric_set.messages.inc();
        self.metric_set.handling.start_timer()
    }

    pub fn set_queue_depth(&self, depth: usize) {
        self.metric_set.queue_depth.set(depth as f64);
    }

    pub fn waited_in_queue(&self, wait: Duration) {
        self.metric_set.queue_wait.observe(wait.as_secs_f64());
    }

    /// Runs the work for one object. A panic is logged and counted, and the actor goes on.
    pub fn catch_panic<T>(&self, object: &Key, work: impl FnOnce() -> T) -> Option<T> {
        let report = |cause: &String| {
            self.metric_set.panics.inc();
            tracing::error!(actor = self.name(), %object, cause, "handling an object panicked, and will be retried");
        };
        catch_panic(work).inspect_err(report).ok()
    }

    pub(crate) fn miss_update(&self) {
        self.missed_update.store(true, Ordering::Relaxed);
    }

    /// Whether a subscription's handler has panicked since the last call.
    pub fn take_missed_update(&self) -> bool {
        self.missed_update.swap(false, Ordering::Relaxed)
    }
}

pub(super) struct MetricSet {
    actor: String,
    states: Vec<(State, Gauge)>,
    pub restarts: IntCounter,
    messages: IntCounter,
    panics: IntCounter,
    handling: Histogram,
    queue_depth: Gauge,
    queue_wait: Histogram,
}

impl MetricSet {
    pub fn new(metrics: &Metrics, actor: &str) -> Self {
        let counter = |name, help| metrics.counter(Page::Main, name, help, &["actor"]).with_label_values(&[actor]);
        let seconds =
            |name, help| metrics.histogram(Page::Main, name, help, &["actor"], SECONDS).with_label_values(&[actor]);
        let states = metrics.gauge(Page::Main, "headroom_actor_state", "1 for the actor's state.", &["actor", "state"]);
        let depth = metrics.gauge(Page::Main, "headroom_actor_queue_depth", "Keys or writes in the queue.", &["actor"]);
        Self {
            actor: actor.into(),
            states: State::ALL.map(|state| (state, states.with_label_values(&[actor, state.name()]))).into(),
            restarts: counter("headroom_actor_restarts_total", "Starts after the first."),
            messages: counter("headroom_actor_messages_total", "Messages, events and keys handled."),
            panics: counter(
                "headroom_actor_object_panics_total",
                "Panics while handling one object, which is retried.",
            ),
            handling: seconds("headroom_actor_handling_seconds", "Time to handle one message, event or key."),
            queue_depth: depth.with_label_values(&[actor]),
            queue_wait: seconds("headroom_actor_queue_wait_seconds", "Time that a key or write spent in the queue."),
        }
    }

    pub fn show(&self, current: State) {
        self.states.iter().for_each(|(state, gauge)| gauge.set(f64::from(*state == current)));
    }
}
