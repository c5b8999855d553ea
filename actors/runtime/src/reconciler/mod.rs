//! The actor that every controller runs in: feeds in, one key at a time, desired state out.

mod turn;

use std::{collections::BTreeMap, sync::Arc};

use actix::prelude::*;
use headroom_model::Key;
use prometheus::IntCounter;
use tokio::time::{Duration, Instant};

pub use self::turn::Turn;
use crate::{
    Backoff, Cached, Child, Feed, Handle, Life, Page, Stage, Supervised, Wake, alarm::Alarm, queue::Urgency, writer,
};

/// Keys reconciled before the other actors get the thread. A count and not a time, so that a replay repeats.
const KEYS_PER_TURN: usize = 128;

/// A controller's decisions. It does no I/O, and runs on every replica, so that a standby is warm.
pub trait Reconciler: Unpin + 'static {
    /// Drains every feed into its own indexes, and enqueues the keys concerned. That must include an update of any
    /// object that it writes: this is how drift and lost replies are repaired.
    fn observe(&mut self, turn: &mut Turn);

    /// Decides one key. If it panics, its writes are dropped and the key is set aside to be tried again later.
    fn reconcile(&mut self, key: &Key, turn: &mut Turn);
}

/// What a reconciler's factory builds it from.
pub struct Wiring<'a> {
    pub handle: &'a Handle,
    life: &'a Life,
    reader: Recipient<Wake>,
}

impl<'a> Wiring<'a> {
    pub fn new(handle: &'a Handle, life: &'a Life, reader: Recipient<Wake>) -> Self {
        Self { handle, life, reader }
    }

    pub fn feed<V: Cached>(&self) -> Feed<V> {
        Feed::new(self.handle.store(), self.reader.clone(), self.life.clone())
    }
}

type Factory = Arc<dyn Fn(&Wiring) -> Box<dyn Reconciler> + Send + Sync>;

impl Child {
    /// Its name is also the owner of what it writes: two reconcilers can each own fields of one object.
    pub fn reconciler<R: Reconciler>(
        name: &'static str,
        factory: impl Fn(&Wiring) -> R + Send + Sync + 'static,
    ) -> Self {
        let factory: Factory = Arc::new(move |wiring| Box::new(factory(wiring)));
        let child = Self::new(name, Stage::Reconcilers, move |handle, life, ctx| {
            let help = "Keys that a reconciler has reconciled.";
            let reconciles = handle.metrics.counter(Page::Main, "headroom_reconciles_total", help, &["actor"]);
            Ok(Shell {
                reconciler: factory(&Wiring::new(handle, &life, ctx.address().recipient())),
                factory: factory.clone(),
                turn: Turn::new(name, handle.clone()),
                life,
                failing: BTreeMap::new(),
                rebuilds: retries(),
                is_rebuilding: false,
                alarm: Alarm::default(),
                yielding: false,
                reconciles: reconciles.with_label_values(&[name]),
            })
        });
        child.after(writer::NAME)
    }
}

fn retries() -> Backoff {
    Backoff::new(Duration::from_secs(1), Duration::from_secs(300))
}

struct Shell {
    reconciler: Box<dyn Reconciler>,
    factory: Factory,
    turn: Turn,
    life: Life,
    /// The keys whose last reconcile panicked.
    failing: BTreeMap<Key, Backoff>,
    rebuilds: Backoff,
    is_rebuilding: bool,
    alarm: Alarm,
    /// Whether the next batch of keys is already scheduled.
    yielding: bool,
    reconciles: IntCounter,
}

impl Shell {
    /// A reconciler that missed an update has wrong state, so it is replaced by one built from fresh snapshots. This is
    /// not a restart: an object that always panics must not use up the supervisor's limit and end the process.
    fn rebuild(&mut self, ctx: &mut Context<Self>) {
        self.is_rebuilding = false;
        self.reconciler = (self.factory)(&Wiring::new(&self.turn.handle, &self.life, ctx.address().recipient()));
        self.turn = Turn::new(self.turn.owner, self.turn.handle.clone());
        self.take_turn(Urgency::Backlog, ctx);
        if !self.is_rebuilding {
            self.rebuilds.reset();
        }
    }
    fn take_turn(&mut self, urgency: Urgency, ctx: &mut Context<Self>) {
        self.turn.urgency = urgency;
        let observing = self.life.handling();
        self.reconciler.observe(&mut self.turn);
        drop(observing);
        if self.life.take_missed_update() && !std::mem::replace(&mut self.is_rebuilding, true) {
            ctx.run_later(self.rebuilds.next_delay(), Self::rebuild);
        }

        self.turn.queue.release_due();
        for _ in 0..KEYS_PER_TURN {
            let Some((key, urgency, wait)) = self.turn.queue.pop() else { break };
            self.life.waited_in_queue(wait);
            self.turn.urgency = urgency;
            self.reconcile(key);
        }
        self.turn.submit();
        self.life.set_queue_depth(self.turn.queue.depth());
        self.alarm.set(self.turn.queue.next_due(), ctx);

        self.yielding = self.turn.queue.depth() > 0;
        if self.yielding {
            let again = |(), shell: &mut Self, ctx: &mut Context<Self>| shell.take_turn(Urgency::Live, ctx);
            ctx.spawn(tokio::task::yield_now().into_actor(self).map(again));
        }
    }

    fn reconcile(&mut self, key: Key) {
        let _handling = self.life.handling();
        self.reconciles.inc();
        let decided = self.turn.submissions.len();
        if self.life.contain(&key, || self.reconciler.reconcile(&key, &mut self.turn)).is_some() {
            self.failing.remove(&key);
            return;
        }
        self.turn.submissions.truncate(decided);
        let delay = self.failing.entry(key.clone()).or_insert_with(retries).next_delay();
        self.turn.queue.push_at(key, Instant::now() + delay);
    }
}

impl Actor for Shell {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.take_turn(Urgency::Backlog, ctx);
        self.life.ready();
    }
}

impl Supervised for Shell {}

impl Handler<Wake> for Shell {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        if !self.yielding {
            self.take_turn(Urgency::Live, ctx);
        }
    }
}
