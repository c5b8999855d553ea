//! The actor that sends the reconcilers' writes: only while leader, rate-limited, and only where the stored object
//! differs.

mod desired;
mod events;
mod kind_queue;
mod pending;
mod rate_limit;

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::prelude::*;
use futures::FutureExt;
use headroom_model::{Key, Kind, Timestamp};
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::{task::JoinSet, time::Instant};

pub(crate) use self::pending::{PendingCount, PendingWrite};
pub use self::{
    desired::{Change, Desired, LiveCheck},
    events::Event,
    rate_limit::RateLimit,
};
use self::{
    events::Recorder,
    kind_queue::{KindQueue, Next},
    pending::Outcome,
    rate_limit::Limiter,
};
use crate::{
    Child, ChildHandle, Handle, Page, Stage, Supervised, Wake,
    cluster::{ClusterError, Write},
    panic::panic_message,
    queue::Priority,
    wake_timer::WakeTimer,
};

pub(crate) const NAME: &str = "writer";
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// How long writes in flight may delay the release of the Lease.
const DRAIN_DEADLINE: Duration = Duration::from_secs(2);

pub(crate) fn child(rate_limit: Option<RateLimit>) -> Child {
    Child::new(NAME, Stage::Writer, move |handle, child_handle, _| {
        Ok(Writer {
            recorder: Recorder::new(handle),
            event_limiter: Limiter::new(rate_limit),
            recording: false,
            handle: handle.clone(),
            child_handle,
            rate_limit,
            queues: BTreeMap::new(),
            attempts: JoinSet::new(),
            wake_timer: WakeTimer::default(),
            paused_until: Instant::now(),
            draining: false,
        })
    })
}

pub(crate) fn skipped(handle: &Handle) -> IntCounterVec {
    let help = "Desired states that needed no write, because the stored object agreed.";
    handle.metrics.counter(Page::Main, "headroom_writes_skipped_total", help, &["kind"])
}

/// Identifies a pending write: the object, and the reconciler that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WriteKey {
    pub key: Key,
    pub owner: &'static str,
    pub kind: &'static Kind,
}

pub(crate) enum Submission {
    Ensure(WriteKey, PendingWrite, Priority),
    Retract(WriteKey),
    /// Cancels all of this reconciler's pending writes.
    RetractAll(&'static str),
    Event(Event),
    PauseUntil(Instant),
}

/// A pending write, as `--shadow` reports it. One that is computed from a live read is left out, since it may not be
/// needed.
#[derive(Clone, Debug)]
pub struct Unwritten {
    pub kind: &'static Kind,
    pub key: Key,
    pub owner: &'static str,
    pub write: Write,
    /// Since when the stored object has differed, without a break.
    pub since: Timestamp,
}

/// The address of the running writer. Reconcilers restart with the writer, and so resubmit what a dead one lost.
#[derive(Clone, Default)]
pub(crate) struct WriterAddress(Arc<Mutex<Option<Addr<Writer>>>>);

impl WriterAddress {
    pub fn submit(&self, submissions: Vec<Submission>) {
        if let Some(writer) = &*self.0.lock() {
            writer.do_send(Submit(submissions));
        }
    }

    pub fn pause_until(&self, time: Instant) {
        self.submit(vec![Submission::PauseUntil(time)]);
    }

    pub async fn unwritten(&self) -> Vec<Unwritten> {
        let Some(writer) = self.0.lock().clone() else { return Vec::new() };
        writer.send(ListUnwritten).await.unwrap_or_default()
    }
}

#[derive(Clone, Default)]
struct KindRateLimits(Arc<Mutex<BTreeMap<&'static Kind, RateLimit>>>);

impl Handle {
    /// Gives one kind a rate limit of its own. Call it before the supervisor starts.
    pub fn set_rate_limit(&self, kind: &'static Kind, limit: RateLimit) {
        self.shared::<KindRateLimits>().0.lock().insert(kind, limit);
    }
}

struct Writer {
    handle: Handle,
    child_handle: ChildHandle,
    rate_limit: Option<RateLimit>,
    queues: BTreeMap<&'static Kind, KindQueue>,
    /// Each write in flight is a task, because an actor polls all of its futures whenever one wakes. They end with the
    /// writer.
    attempts: JoinSet<()>,
    recorder: Recorder,
    event_limiter: Limiter,
    /// Whether an Event is in flight.
    recording: bool,
    wake_timer: WakeTimer,
    paused_until: Instant,
    draining: bool,
}

impl Writer {
    fn queue(&mut self, kind: &'static Kind) -> &mut KindQueue {
        self.queues.entry(kind).or_insert_with(|| {
            let own = self.handle.shared::<KindRateLimits>().0.lock().get(kind).copied();
            KindQueue::new(Limiter::new(own.or(self.rate_limit)), skipped(&self.handle).with_label_values(&[kind.name]))
        })
    }

    /// Starts every write that may start now.
    fn dispatch(&mut self, ctx: &mut Context<Self>) {
        self.child_handle.set_queue_depth(self.queues.values().map(|queue| queue.entries.len()).sum());
        if self.draining {
            if self.queues.values().all(|queue| queue.in_flight() == 0) {
                ctx.stop();
            }
            return;
        }
        if !self.handle.leadership.is_leader() {
            return;
        }
        if Instant::now() < self.paused_until {
            return self.wake_timer.set(Some(self.paused_until), ctx);
        }
        let mut wake = self.record_event(ctx);
        for queue in self.queues.values_mut() {
            let next_due = loop {
                match queue.next(&self.child_handle) {
                    Next::Send(write_key, pending, plan) => {
                        let attempt = AssertUnwindSafe(pending.attempt(plan, self.handle.clone())).catch_unwind();
                        let writer = ctx.address();
                        self.attempts.spawn_local(async move {
                            let failed = |panic| Outcome::Failed(ClusterError::Other(panic_message(panic)));
                            writer.do_send(Attempted(write_key, attempt.await.unwrap_or_else(failed)));
                        });
                    }
                    Next::Wait(until) => break until,
                }
            };
            wake = wake.into_iter().chain(next_due).min();
        }
        self.wake_timer.set(wake, ctx);
    }

    /// Events go one at a time. Returns when to try again, if the rate limit is in the way.
    fn record_event(&mut self, ctx: &mut Context<Self>) -> Option<Instant> {
        if self.recording || !self.recorder.has_waiting() {
            return None;
        }
        if let Err(time) = self.event_limiter.take() {
            return Some(time);
        }
        let (event, target, write) = self.recorder.next(&self.handle)?;
        let handle = self.handle.clone();
        self.recording = true;
        let sending = async move { handle.leadership.during(handle.send(&target, write)).await };
        ctx.spawn(sending.into_actor(self).map(move |result, writer, ctx| {
            writer.recording = false;
            let lapsed = || Err(ClusterError::Unreachable("leadership expired during the request".into()));
            writer.recorder.sent(&event, result.unwrap_or_else(lapsed).map(drop));
            writer.dispatch(ctx);
        }));
        None
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        self.recorder.sweep();
        self.queues.values_mut().for_each(|queue| queue.sweep(&self.child_handle));
        self.dispatch(ctx);
    }
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        *self.handle.writer_address.0.lock() = Some(ctx.address());
        self.handle.leadership.wake_on_election(ctx.address().recipient());
        ctx.run_interval(SWEEP_INTERVAL, Self::sweep);
        self.child_handle.ready();
    }
}

impl Supervised for Writer {
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        self.draining = true;
        ctx.run_later(DRAIN_DEADLINE, |_, ctx| ctx.stop());
        self.dispatch(ctx);
    }
}

impl Handler<Wake> for Writer {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.dispatch(ctx);
    }
}

struct Submit(Vec<Submission>);

impl Message for Submit {
    type Result = ();
}

impl Handler<Submit> for Writer {
    type Result = ();

    fn handle(&mut self, Submit(submissions): Submit, ctx: &mut Context<Self>) {
        let (child_handle, now) = (self.child_handle.clone(), self.handle.clock.now());
        let _handling = child_handle.handling();
        for submission in submissions {
            match submission {
                Submission::Ensure(write_key, pending, priority) => {
                    self.queue(write_key.kind).submit(write_key, pending, priority, now, &child_handle)
                }
                Submission::Retract(write_key) => self.queue(write_key.kind).retract(&write_key),
                Submission::RetractAll(owner) => self.queues.values_mut().for_each(|queue| queue.retract_all(owner)),
                Submission::Event(event) => self.recorder.raise(event),
                Submission::PauseUntil(time) => self.paused_until = self.paused_until.max(time),
            }
        }
        self.dispatch(ctx);
    }
}

struct Attempted(WriteKey, Outcome);

impl Message for Attempted {
    type Result = ();
}

impl Handler<Attempted> for Writer {
    type Result = ();

    fn handle(&mut self, Attempted(write_key, outcome): Attempted, ctx: &mut Context<Self>) {
        while self.attempts.try_join_next().is_some() {}
        self.queue(write_key.kind).finish(write_key, outcome);
        self.dispatch(ctx);
    }
}

struct ListUnwritten;

impl Message for ListUnwritten {
    type Result = Vec<Unwritten>;
}

impl Handler<ListUnwritten> for Writer {
    type Result = Vec<Unwritten>;

    fn handle(&mut self, _: ListUnwritten, _: &mut Context<Self>) -> Vec<Unwritten> {
        let entries = self.queues.values().flat_map(|queue| &queue.entries);
        let describe = |(write_key, entry): (&WriteKey, &kind_queue::Entry)| {
            let write =
                self.child_handle.catch_panic(&write_key.key, || entry.pending.plan())??.change.write()?.clone();
            let WriteKey { kind, key, owner } = write_key.clone();
            Some(Unwritten { kind, key, owner, write, since: entry.since })
        };
        entries.filter_map(describe).collect()
    }
}
