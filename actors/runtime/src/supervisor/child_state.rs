//! The supervisor's record of one child, across its lives.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use actix::{Addr, Arbiter};
use futures::{
    channel::mpsc::{UnboundedSender, unbounded},
    future::{AbortHandle, Abortable},
};
use tokio::time::Instant;

use super::{
    ActorStatus, Child, ChildHandle, Ended, RestartLimit, State, SupervisorActor,
    child::Signal,
    child_handle::{InstanceId, Meters},
};
use crate::{Backoff, Handle};

pub(super) struct Slot {
    pub child: Child,
    pub status: ActorStatus,
    pub id: InstanceId,
    pub has_run: bool,
    pub alive: Option<Alive>,
    failures: VecDeque<Instant>,
    backoff: Backoff,
    meters: Arc<Meters>,
    thread: Option<Arbiter>,
}

pub(super) struct Alive {
    signals: UnboundedSender<Signal>,
    pub abort: AbortHandle,
}

impl Slot {
    pub fn new(index: usize, child: Child, handle: &Handle) -> Self {
        let meters = Arc::new(Meters::new(&handle.metrics, &child.name));
        meters.show(State::Pending);
        Self {
            status: ActorStatus {
                name: child.name.clone(),
                stage: child.stage,
                state: State::Pending,
                reason: None,
                needs: child.links.iter().map(|link| link.to.clone()).collect(),
                restarts: 0,
                last_failure: None,
                last_failure_time: None,
            },
            id: InstanceId { child: index, start: 0 },
            has_run: false,
            alive: None,
            failures: VecDeque::new(),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
            meters,
            thread: child.own_thread.then(Arbiter::new),
            child,
        }
    }

    pub fn set(&mut self, state: State, reason: Option<String>) {
        if state != State::Pending && reason != self.status.reason {
            match &reason {
                Some(reason) => tracing::warn!(actor = self.child.name, reason, "{}", state.name()),
                None if state == State::Running => tracing::info!(actor = self.child.name, "recovered"),
                None => {}
            }
        }
        self.has_run |= state == State::Running;
        (self.status.state, self.status.reason) = (state, reason);
        self.meters.show(state);
    }

    pub fn start(&mut self, handle: Handle, supervisor: Addr<SupervisorActor>) {
        if self.id.start > 0 {
            self.status.restarts += 1;
            self.meters.restarts.inc();
        }
        self.id.start += 1;
        self.set(State::Starting, None);

        let (id, live) = (self.id, self.child.live.clone());
        let child_handle = ChildHandle {
            supervisor: supervisor.clone(),
            id,
            meters: self.meters.clone(),
            missed_update: Arc::default(),
        };
        let ((signals, received), (abort, abortion)) = (unbounded(), AbortHandle::new_pair());
        self.alive = Some(Alive { signals, abort });
        let begin = move || {
            actix::spawn(async move {
                let ended = Abortable::new(live(handle, child_handle, received), abortion).await;
                supervisor.do_send(Ended { id, failure: ended.ok().and_then(Result::err) });
            });
        };
        match &self.thread {
            Some(thread) => drop(thread.spawn_fn(begin)),
            None => begin(),
        }
    }

    /// Tells whether the child was alive to receive it.
    pub fn signal(&self, signal: Signal) -> bool {
        self.alive.as_ref().is_some_and(|alive| alive.signals.unbounded_send(signal).is_ok())
    }

    /// The delay before the next start, or `None` if it has failed too often.
    pub fn fail(&mut self, cause: String, handle: &Handle, limit: RestartLimit) -> Option<Duration> {
        tracing::error!(actor = self.child.name, cause, "an actor died");
        (self.status.last_failure, self.status.last_failure_time) = (Some(cause), Some(handle.clock.now()));
        self.failures.retain(|failure| failure.elapsed() < limit.within);
        if self.failures.is_empty() {
            self.backoff.reset();
        }
        self.failures.push_back(Instant::now());
        (self.failures.len() <= limit.restarts).then(|| self.backoff.next_delay())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(thread) = &self.thread {
            thread.stop();
        }
    }
}
