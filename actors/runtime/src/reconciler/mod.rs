//! The actor that every controller runs in: feeds in, one key at a time, desired state out.

mod per_node;
mod turn;

use std::collections::BTreeMap;

use actix::prelude::*;
use headroom_model::{Key, View};
use prometheus::IntCounter;
use tokio::time::{Duration, Instant};

pub use self::{per_node::PerNode, turn::Turn};
use crate::{
    Backoff, Child, Feed, Handle, Life, Page, Stage, Supervised, Update, Wake,
    alarm::Alarm,
    feed::{Nudge, Patience},
    queue::Urgency,
    writer,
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
    nudged: Recipient<Nudge>,
}

impl Wiring<'_> {
    pub fn feed<V: View>(&self) -> Feed<V> {
        Feed::new(self.handle.store(), self.reader.clone(), self.life.clone())
    }

    /// An update for which `can_wait` holds is seen at once after a quiet time, and otherwise within
    /// [`Handle::gathering`].
    pub fn patient_feed<V: View>(&self, can_wait: fn(&Update<V>) -> bool) -> Feed<V> {
        let patience = Patience { can_wait, reader: self.nudged.clone() };
        Feed::with_patience(self.handle.store(), self.reader.clone(), Some(patience), self.life.clone())
    }
}

impl Child {
    /// Its name is also the owner of what it writes: two reconcilers can each own fields of one object.
    pub fn reconciler<R: Reconciler>(
        name: &'static str,
        factory: impl Fn(&Wiring) -> R + Send + Sync + 'static,
    ) -> Self {
        let child = Self::new(name, Stage::Reconcilers, move |handle, life, ctx| {
            let (reader, nudged) = (ctx.address().recipient(), ctx.address().recipient());
            let reconciler = factory(&Wiring { handle, life: &life, reader, nudged });
            let help = "Keys that a reconciler has decided.";
            let reconciles = handle.metrics.counter(Page::Main, "headroom_reconciles_total", help, &["actor"]);
            Ok(Shell {
                reconciler,
                turn: Turn::new(name, handle.clone()),
                life,
                set_aside: BTreeMap::new(),
                alarm: Alarm::default(),
                yielding: false,
                last_turn: Instant::now(),
                reconciles: reconciles.with_label_values(&[name]),
            })
        });
        child.after(writer::NAME)
    }
}

struct Shell<R> {
    reconciler: R,
    turn: Turn,
    life: Life,
    set_aside: BTreeMap<Key, Backoff>,
    alarm: Alarm,
    /// Whether the next turn is already arranged.
    yielding: bool,
    last_turn: Instant,
    reconciles: IntCounter,
}

impl<R: Reconciler> Shell<R> {
    fn take_turn(&mut self, urgency: Urgency, ctx: &mut Context<Self>) {
        self.last_turn = Instant::now();
        self.turn.urgency = urgency;
        let observing = self.life.handling();
        self.reconciler.observe(&mut self.turn);
        drop(observing);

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
            self.set_aside.remove(&key);
            return;
        }
        self.turn.submissions.truncate(decided);
        let patience = || Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
        let delay = self.set_aside.entry(key.clone()).or_insert_with(patience).next_delay();
        self.turn.queue.push_at(key, Instant::now() + delay);
    }
}

impl<R: Reconciler> Actor for Shell<R> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.take_turn(Urgency::Backlog, ctx);
        self.life.ready();
    }
}

impl<R: Reconciler> Supervised for Shell<R> {}

impl<R: Reconciler> Handler<Wake> for Shell<R> {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        if !self.yielding {
            self.take_turn(Urgency::Live, ctx);
        }
    }
}

impl<R: Reconciler> Handler<Nudge> for Shell<R> {
    type Result = ();

    fn handle(&mut self, _: Nudge, ctx: &mut Context<Self>) {
        let gathered = self.last_turn + self.turn.handle.gathering;
        let due = self.turn.queue.next_due().map_or(gathered, |timer| timer.min(gathered));
        if due <= Instant::now() { self.handle(Wake, ctx) } else { self.alarm.set(Some(due), ctx) }
    }
}
