//! The supervisor's record of one child, which is kept across its restarts.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use actix::{Addr, Arbiter};
use futures::{
    channel::mpsc::{UnboundedSender, unbounded},
    future::{AbortHandle, Abortable},
};
use tokio::time::Instant;

use super::{
    ActorStatus, Child, ChildHandle, Notice, State, SupervisorActor,
    child::Signal,
    child_handle::{InstanceId, MetricSet},
};
use crate::{Backoff, Handle};

/// A child that dies more than this often within `RESTART_WINDOW` ends the process.
const MAX_RESTARTS: usize = 5;
const RESTART_WINDOW: Duration = Duration::from_secs(60);

pub(super) struct ChildState {
    pub child: Child,
    pub status: ActorStatus,
    pub id: InstanceId,
    pub has_run: bool,
    pub running: Option<Running>,
    failures: VecDeque<Instant>,
    backoff: Backoff,
    metric_set: Arc<MetricSet>,
    thread: Option<Arbiter>,
}

pub(super) struct Running {
    signals: UnboundedSender<Signal>,
    pub abort: AbortHandle,
}

impl ChildState {
    pub fn new(index: usize, child: Child, handle: &Handle) -> Self {
        let metric_set = Arc::new(MetricSet::new(&handle.metrics, &child.name));
        metric_set.show(State::Pending);
        Self {
            status: ActorStatus {
                name: child.name.clone(),
                stage: child.stage,
                state: State::Pending,
                reason: None,
                needs: child.dependencies.iter().map(|dependency| dependency.to.clone()).collect(),
                restarts: 0,
                last_failure: None,
                last_failure_time: None,
            },
            id: InstanceId { child: index, start: 0 },
            has_run: false,
            running: None,
            failures: VecDeque::new(),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
            metric_set,
            thread: child.own_thread.then(Arbiter::new),
            child,
        }
    }

    pub fn set(&mut self, state: State, reason: Option<String>) {
        if state != State::Pending && reason != self.status.reason {
            match &reason {
                Some(reason) => tracing::warn!(actor = self.child.name, state = state.name(), "{reason}"),
                None if state == State::Running => tracing::info!(actor = self.child.name, "recovered"),
                None => {}
            }
        }
        self.has_run |= state == State::Running;
        (self.status.state, self.status.reason) = (state, reason);
        self.metric_set.show(state);
    }

    pub fn start(&mut self, handle: Handle, supervisor: Addr<SupervisorActor>) {
        if self.id.start > 0 {
            self.status.restarts += 1;
            self.metric_set.restarts.inc();
        }
        self.id.start += 1;
        self.set(State::Starting, None);

        let (id, run_instance) = (self.id, self.child.run_instance.clone());
        let child_handle = ChildHandle {
            supervisor: supervisor.clone(),
            id,
            metric_set: self.metric_set.clone(),
            missed_update: Arc::default(),
        };
        let ((signals, received), (abort, abortion)) = (unbounded(), AbortHandle::new_pair());
        self.running = Some(Running { signals, abort });
        let spawn = move || {
            actix::spawn(async move {
                let ended = Abortable::new(run_instance(handle, child_handle, received), abortion).await;
                supervisor.do_send(Notice::Ended(id, ended.ok().and_then(Result::err)));
            });
        };
        match &self.thread {
            Some(thread) => drop(thread.spawn_fn(spawn)),
            None => spawn(),
        }
    }

    /// Returns false if the child is not running.
    pub fn signal(&self, signal: Signal) -> bool {
        self.running.as_ref().is_some_and(|running| running.signals.unbounded_send(signal).is_ok())
    }

    /// The delay before the next start, or `None` if it has failed too often.
    pub fn fail(&mut self, cause: String, handle: &Handle) -> Option<Duration> {
        tracing::error!(actor = self.child.name, cause, "an actor died");
        (self.status.last_failure, self.status.last_failure_time) = (Some(cause), Some(handle.clock.now()));
        self.failures.retain(|failure| failure.elapsed() < RESTART_WINDOW);
        if self.failures.is_empty() {
            self.backoff.reset();
        }
        self.failures.push_back(Instant::now());
        (self.failures.len() <= MAX_RESTARTS).then(|| self.backoff.next_delay())
    }
}

impl Drop for ChildState {
    fn drop(&mut self) {
        if let Some(thread) = &self.thread {
            thread.stop();
        }
    }
}
