//! The actor that runs a [`Reconciler`]: it takes store updates, reconciles queued keys, and sends the writer the
//! results.

mod context;

use std::{collections::BTreeMap, sync::Arc};

use actix::prelude::*;
use headroom_model::Key;
use prometheus::IntCounter;
use tokio::time::{Duration, Instant};

pub use self::context::ReconcileContext;
use crate::{
    Backoff, Cached, Child, ChildHandle, Handle, Page, Stage, Subscription, Supervised, Wake, queue::Priority,
    wake_timer::WakeTimer, writer,
};

/// Keys reconciled before yielding the thread. It is a count and not a time, so that a replay is deterministic.
const KEYS_PER_BATCH: usize = 128;

/// A controller's decisions. It does no I/O, and runs on every replica, so that a standby is warm.
pub trait Reconciler: Unpin + 'static {
    /// Drains every subscription, and enqueues the affected keys, as controller-runtime's event handlers do. An update
    /// of an object that it writes must be enqueued too, which repairs drift and lost replies.
    fn observe(&mut self, cx: &mut ReconcileContext);

    /// Computes the desired state for one key. If it panics, its writes are dropped and the key is requeued with
    /// backoff.
    fn reconcile(&mut self, key: &Key, cx: &mut ReconcileContext);
}

/// What a reconciler's factory builds it from.
pub struct Dependencies<'a> {
    pub handle: &'a Handle,
    child_handle: &'a ChildHandle,
    subscriber: Recipient<Wake>,
}

impl<'a> Dependencies<'a> {
    pub fn new(handle: &'a Handle, child_handle: &'a ChildHandle, subscriber: Recipient<Wake>) -> Self {
        Self { handle, child_handle, subscriber }
    }

    pub fn subscribe<V: Cached>(&self) -> Subscription<V> {
        Subscription::new(self.handle.store(), self.subscriber.clone(), self.child_handle.clone())
    }
}

type Factory = Arc<dyn Fn(&Dependencies) -> Box<dyn Reconciler> + Send + Sync>;

impl Child {
    /// Its name is also the owner of what it writes: two reconcilers can each own fields of one object.
    pub fn reconciler<R: Reconciler>(
        name: &'static str,
        factory: impl Fn(&Dependencies) -> R + Send + Sync + 'static,
    ) -> Self {
        let factory: Factory = Arc::new(move |dependencies| Box::new(factory(dependencies)));
        let child = Self::new(name, Stage::Reconcilers, move |handle, child_handle, ctx| {
            let help = "Keys that a reconciler has reconciled.";
            let reconciles = handle.metrics.counter(Page::Main, "headroom_reconciles_total", help, &["actor"]);
            Ok(ReconcilerActor {
                reconciler: factory(&Dependencies::new(handle, &child_handle, ctx.address().recipient())),
                factory: factory.clone(),
                cx: ReconcileContext::new(name, handle.clone()),
                child_handle,
                failing: BTreeMap::new(),
                rebuilds: retries(),
                is_rebuilding: false,
                wake_timer: WakeTimer::default(),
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

struct ReconcilerActor {
    reconciler: Box<dyn Reconciler>,
    factory: Factory,
    cx: ReconcileContext,
    child_handle: ChildHandle,
    /// The keys whose last reconcile panicked.
    failing: BTreeMap<Key, Backoff>,
    rebuilds: Backoff,
    is_rebuilding: bool,
    wake_timer: WakeTimer,
    /// Whether the next batch of keys is already scheduled.
    yielding: bool,
    reconciles: IntCounter,
}

impl ReconcilerActor {
    /// A reconciler that missed an update has wrong state, so it is replaced by one built from the stores' contents.
    /// This is not a restart: an object that always panics must not use up the supervisor's limit and end the process.
    fn rebuild(&mut self, ctx: &mut Context<Self>) {
        self.is_rebuilding = false;
        self.reconciler =
            (self.factory)(&Dependencies::new(&self.cx.handle, &self.child_handle, ctx.address().recipient()));
        self.cx = ReconcileContext::new(self.cx.owner, self.cx.handle.clone());
        self.process(Priority::Backlog, ctx);
        if !self.is_rebuilding {
            self.rebuilds.reset();
        }
    }
    fn process(&mut self, priority: Priority, ctx: &mut Context<Self>) {
        self.cx.priority = priority;
        let observing = self.child_handle.handling();
        self.reconciler.observe(&mut self.cx);
        drop(observing);
        if self.child_handle.take_missed_update() && !std::mem::replace(&mut self.is_rebuilding, true) {
            ctx.run_later(self.rebuilds.next_delay(), Self::rebuild);
        }

        self.cx.queue.release_due();
        for _ in 0..KEYS_PER_BATCH {
            let Some((key, priority, wait)) = self.cx.queue.pop() else { break };
            self.child_handle.waited_in_queue(wait);
            self.cx.priority = priority;
            self.reconcile(key);
        }
        self.cx.submit();
        self.child_handle.set_queue_depth(self.cx.queue.depth());
        self.wake_timer.set(self.cx.queue.next_due(), ctx);

        self.yielding = self.cx.queue.depth() > 0;
        if self.yielding {
            let again = |(), actor: &mut Self, ctx: &mut Context<Self>| actor.process(Priority::Live, ctx);
            ctx.spawn(tokio::task::yield_now().into_actor(self).map(again));
        }
    }

    fn reconcile(&mut self, key: Key) {
        let _handling = self.child_handle.handling();
        self.reconciles.inc();
        let decided = self.cx.submissions.len();
        if self.child_handle.catch_panic(&key, || self.reconciler.reconcile(&key, &mut self.cx)).is_some() {
            self.failing.remove(&key);
            return;
        }
        self.cx.submissions.truncate(decided);
        let delay = self.failing.entry(key.clone()).or_insert_with(retries).next_delay();
        self.cx.queue.push_at(key, Instant::now() + delay);
    }
}

impl Actor for ReconcilerActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.process(Priority::Backlog, ctx);
        self.child_handle.ready();
    }
}

impl Supervised for ReconcilerActor {}

impl Handler<Wake> for ReconcilerActor {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        if !self.yielding {
            self.process(Priority::Live, ctx);
        }
    }
}
