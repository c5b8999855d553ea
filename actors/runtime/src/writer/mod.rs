//! The actor that makes it so: only while leader, at a limited rate, and only where the stored object differs.

mod desired;
mod events;
mod intent;
mod lane;
mod rate_limit;

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::prelude::*;
use futures::FutureExt;
use headroom_model::{Key, Kind, Timestamp};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};

pub(crate) use self::intent::Intent;
pub use self::{
    desired::{Change, Desired, LiveCheck},
    events::Event,
    rate_limit::RateLimit,
};
use self::{
    events::Recorder,
    intent::Outcome,
    lane::{KindQueue, Next},
    rate_limit::Limiter,
};
use crate::{
    Child, ChildHandle, Handle, Page, Stage, Supervised, Wake,
    alarm::Alarm,
    cluster::{ClusterError, Write},
    panic::panic_message,
    queue::Urgency,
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
            lanes: BTreeMap::new(),
            attempts: JoinSet::new(),
            alarm: Alarm::default(),
            paused_until: Instant::now(),
            draining: false,
        })
    })
}

/// One reconciler's stake in one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub key: Key,
    pub owner: &'static str,
    pub kind: &'static Kind,
}

pub(crate) enum Submission {
    Ensure(Claim, Intent, Urgency),
    Retract(Claim),
    /// Everything that this owner wants.
    RetractAll(&'static str),
    Event(Event),
    PauseUntil(Instant),
}

/// A write that is wanted and not made. One that takes a live read to compute is never listed: it may be needless.
#[derive(Clone, Debug)]
pub struct Unwritten {
    pub kind: &'static Kind,
    pub key: Key,
    pub owner: &'static str,
    pub write: Write,
    /// Since when the stored object has differed, without a break.
    pub since: Timestamp,
}

/// The way to whichever writer is alive. Reconcilers restart with it, so nothing sent to a dead one is lost.
#[derive(Clone, Default)]
pub(crate) struct Outbox(Arc<Mutex<Option<Addr<Writer>>>>);

impl Outbox {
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

struct Writer {
    handle: Handle,
    child_handle: ChildHandle,
    rate_limit: Option<RateLimit>,
    lanes: BTreeMap<&'static Kind, KindQueue>,
    /// Tasks of their own, as an actor polls all of its futures whenever one wakes. They end with the writer.
    attempts: JoinSet<()>,
    recorder: Recorder,
    event_limiter: Limiter,
    /// Whether an Event is in flight.
    recording: bool,
    alarm: Alarm,
    paused_until: Instant,
    draining: bool,
}

impl Writer {
    fn lane(&mut self, kind: &'static Kind) -> &mut KindQueue {
        self.lanes.entry(kind).or_insert_with(|| {
            let help = "Desired states that needed no write, because the stored object agreed.";
            let skipped = self.handle.metrics.counter(Page::Main, "headroom_writes_skipped_total", help, &["kind"]);
            KindQueue::new(Limiter::new(self.rate_limit), skipped.with_label_values(&[kind.name]))
        })
    }

    /// Starts every write that may start now.
    fn pump(&mut self, ctx: &mut Context<Self>) {
        self.child_handle.set_queue_depth(self.lanes.values().map(|lane| lane.wanted.len()).sum());
        if self.draining {
            if self.lanes.values().all(|lane| lane.in_flight() == 0) {
                ctx.stop();
            }
            return;
        }
        if !self.handle.leadership.is_leader() {
            return;
        }
        if Instant::now() < self.paused_until {
            return self.alarm.set(Some(self.paused_until), ctx);
        }
        let mut wake = self.record_event(ctx);
        for lane in self.lanes.values_mut() {
            let rest = loop {
                match lane.next(&self.child_handle) {
                    Next::Send(claim, intent, plan) => {
                        let attempt = AssertUnwindSafe(intent.attempt(plan, self.handle.clone())).catch_unwind();
                        let writer = ctx.address();
                        self.attempts.spawn_local(async move {
                            let failed = |panic| Outcome::Failed(ClusterError::Other(panic_message(panic)));
                            writer.do_send(Attempted(claim, attempt.await.unwrap_or_else(failed)));
                        });
                    }
                    Next::Rest(until) => break until,
                }
            };
            wake = wake.into_iter().chain(rest).min();
        }
        self.alarm.set(wake, ctx);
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
            let lapsed = || Err(ClusterError::Unreachable("the Lease ran out first".into()));
            writer.recorder.sent(&event, result.unwrap_or_else(lapsed).map(drop));
            writer.pump(ctx);
        }));
        None
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        self.recorder.sweep();
        self.lanes.values_mut().for_each(|lane| lane.sweep(&self.child_handle));
        self.pump(ctx);
    }
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        *self.handle.outbox.0.lock() = Some(ctx.address());
        self.handle.leadership.wake_on_election(ctx.address().recipient());
        ctx.run_interval(SWEEP_INTERVAL, Self::sweep);
        self.child_handle.ready();
    }
}

impl Supervised for Writer {
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        self.draining = true;
        ctx.run_later(DRAIN_DEADLINE, |_, ctx| ctx.stop());
        self.pump(ctx);
    }
}

impl Handler<Wake> for Writer {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.pump(ctx);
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
                Submission::Ensure(claim, intent, urgency) => {
                    self.lane(claim.kind).want(claim, intent, urgency, now, &child_handle)
                }
                Submission::Retract(claim) => self.lane(claim.kind).retract(&claim),
                Submission::RetractAll(owner) => self.lanes.values_mut().for_each(|lane| lane.retract_all(owner)),
                Submission::Event(event) => self.recorder.raise(event),
                Submission::PauseUntil(time) => self.paused_until = self.paused_until.max(time),
            }
        }
        self.pump(ctx);
    }
}

struct Attempted(Claim, Outcome);

impl Message for Attempted {
    type Result = ();
}

impl Handler<Attempted> for Writer {
    type Result = ();

    fn handle(&mut self, Attempted(claim, outcome): Attempted, ctx: &mut Context<Self>) {
        while self.attempts.try_join_next().is_some() {}
        self.lane(claim.kind).finish(claim, outcome);
        self.pump(ctx);
    }
}

struct ListUnwritten;

impl Message for ListUnwritten {
    type Result = Vec<Unwritten>;
}

impl Handler<ListUnwritten> for Writer {
    type Result = Vec<Unwritten>;

    fn handle(&mut self, _: ListUnwritten, _: &mut Context<Self>) -> Vec<Unwritten> {
        let wanted = self.lanes.values().flat_map(|lane| &lane.wanted);
        let describe = |(claim, wanted): (&Claim, &lane::Wanted)| {
            let write = self.child_handle.contain(&claim.key, || wanted.intent.plan())??.change.write()?.clone();
            let Claim { kind, key, owner } = claim.clone();
            Some(Unwritten { kind, key, owner, write, since: wanted.since })
        };
        wanted.filter_map(describe).collect()
    }
}
