//! The actor that keeps one store current: list, watch, and list again when the watch cannot resume.

use std::{sync::Arc, time::Duration};

use actix::prelude::*;
use futures::{StreamExt, TryStreamExt};
use headroom_model::{Key, Version, View};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::time::Instant;

use crate::{
    Backoff, Child, Handle, Life, Page, Stage, State, Supervised,
    cluster::{Cluster, ClusterError, Freshness, Listed, Scope, Watched},
    store::{Intake, Unreadable},
};

/// A watch that ends sooner than this is treated as a failure, so that a broken server is not hammered.
const HEALTHY_WATCH: Duration = Duration::from_secs(1);

/// After this many watches in a row have delivered nothing, the version itself is suspect: it may lie
/// ahead of a restored etcd, where a watch stays silent, or before an event that the server cannot send.
const MOST_FRUITLESS: u32 = 3;

/// The objects that a child needs in a store. Children that name the same view share one watcher.
#[derive(Clone)]
pub struct Watch {
    scope: Scope,
    view: &'static str,
    store: fn(&Handle) -> Arc<dyn Intake>,
}

impl Watch {
    pub fn all<V: View>() -> Self {
        Self { scope: Scope::of::<V>(), view: V::NAME, store: |handle| Arc::new(handle.store::<V>()) }
    }

    pub fn one<V: View>(key: &Key) -> Self {
        let watch = Self::all::<V>();
        Self { scope: watch.scope.only(key), ..watch }
    }

    /// The name of its watcher.
    pub(crate) fn name(&self) -> String {
        format!("watcher/{}", self.view)
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// `namespace` confines a namespaced kind that is otherwise watched everywhere.
    pub(crate) fn into_watcher(mut self, namespace: Option<&str>) -> Child {
        self.scope.namespace = self.scope.namespace.or(namespace.map(String::from));
        Child::new(self.name(), Stage::Watchers, move |handle, life, _| Ok(Watcher::new(handle, life, &self)))
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Listing,
    Watching { since: Instant },
}

enum Step {
    Listed(Listed),
    Watched(Watched),
}

struct Watcher {
    cluster: Arc<dyn Cluster>,
    scope: Scope,
    store: Arc<dyn Intake>,
    life: Life,
    phase: Phase,
    /// What ended the current list or watch.
    failure: Option<ClusterError>,
    fruitless: u32,
    listed_at: Version,
    backoff: Backoff,
    meters: Meters,
}

impl Watcher {
    fn new(handle: &Handle, life: Life, watch: &Watch) -> Self {
        Self {
            cluster: handle.cluster.clone(),
            scope: watch.scope.clone(),
            store: (watch.store)(handle),
            life,
            phase: Phase::Listing,
            failure: None,
            fruitless: 0,
            listed_at: Version(0),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
            meters: Meters::new(handle, watch),
        }
    }

    /// The cheapest list that cannot take the store back in time.
    fn freshness(&self, after_failed_list: bool) -> Freshness {
        match self.store.cursor() {
            _ if !self.store.is_synced() && self.store.count() == 0 => Freshness::Any,
            cursor if cursor == Version(0) || after_failed_list => Freshness::Latest,
            cursor => Freshness::NotOlderThan(cursor),
        }
    }

    fn list(&mut self, freshness: Freshness, ctx: &mut Context<Self>) {
        if self.store.is_synced() {
            self.meters.relists.inc();
        }
        self.phase = Phase::Listing;
        self.store.begin_list(freshness);
        ctx.add_stream(self.cluster.list(&self.scope, freshness).map_ok(Step::Listed).boxed());
    }

    fn watch(&mut self, ctx: &mut Context<Self>) {
        self.phase = Phase::Watching { since: Instant::now() };
        ctx.add_stream(self.cluster.watch(&self.scope, self.store.cursor()).map_ok(Step::Watched).boxed());
    }

    fn take(&mut self, step: Step) -> Result<(), Unreadable> {
        *self.meters.last_heard.lock() = Instant::now();
        self.fruitless = 0;
        match step {
            Step::Listed(Listed::Item(object)) => self.store.listed(&object),
            Step::Listed(Listed::End(version)) => {
                self.store.end_list(version);
                self.listed_at = version;
                self.meters.missing.set(0.0);
                self.life.ready();
                Ok(())
            }
            Step::Watched(event) => {
                self.meters.events.inc();
                match event {
                    Watched::Applied(object) => self.store.applied(&object),
                    Watched::Deleted(object) => self.store.deleted(&object),
                    Watched::Bookmark(object) => self.store.bookmarked(&object),
                }
            }
        }
    }

    fn list_failed(&self, error: &ClusterError) {
        let kind = self.scope.kind;
        if error.is(404) {
            self.meters.missing.set(1.0);
            self.life.waits(State::Missing, format!("the CRD {}.{} is not installed", kind.plural, kind.group()));
        } else {
            let state = if error.is(403) { State::Forbidden } else { State::Waiting };
            self.life.waits(state, format!("cannot list {}: {error}", kind.plural));
        }
    }
}

impl Actor for Watcher {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.list(self.freshness(false), ctx);
    }
}

impl Supervised for Watcher {}

impl StreamHandler<Result<Step, ClusterError>> for Watcher {
    fn handle(&mut self, step: Result<Step, ClusterError>, _: &mut Context<Self>) {
        let _handling = self.life.handling();
        match step.map(|step| self.take(step)) {
            Ok(Ok(())) => {}
            Ok(Err(Unreadable { identity, error })) => {
                self.meters.decode_errors.inc();
                let object = identity.as_ref().map_or("", |identity| identity.key.as_str());
                tracing::warn!(kind = self.scope.kind.name, object, %error, "skipping an object that does not decode");
            }
            Err(error) => self.failure = Some(error),
        }
    }

    fn finished(&mut self, ctx: &mut Context<Self>) {
        let failure = self.failure.take();
        let healthy = matches!(self.phase, Phase::Watching { since } if since.elapsed() >= HEALTHY_WATCH);
        if healthy {
            self.backoff.reset();
        }
        let relist = match (self.phase, &failure) {
            (Phase::Listing, None) => return self.watch(ctx),
            (Phase::Watching { .. }, None) if healthy => {
                *self.meters.last_heard.lock() = Instant::now();
                // A version that came from a list is in doubt only after a break, or a kind that never changes would
                // be listed for ever.
                self.fruitless += u32::from(self.fruitless > 0 || self.store.cursor() != self.listed_at);
                if self.fruitless < MOST_FRUITLESS {
                    return self.watch(ctx);
                }
                Some(self.freshness(false))
            }
            (Phase::Watching { .. }, None) => None,
            (Phase::Listing, Some(error)) => {
                self.list_failed(error);
                Some(self.freshness(true))
            }
            (Phase::Watching { .. }, Some(error)) => {
                tracing::info!(kind = self.scope.kind.name, %error, "the watch ended");
                // A server that cannot be reached, or is shedding load, counts as one break however long it lasts.
                self.fruitless = (self.fruitless + u32::from(healthy || error.is(500))).max(1);
                (error.prevents_resuming() || self.fruitless >= MOST_FRUITLESS).then(|| self.freshness(false))
            }
        };
        if failure.is_some() {
            self.meters.failures.inc();
        }
        let delay = self.backoff.next_delay().max(failure.map_or(Duration::ZERO, |error| error.retry_after()));
        ctx.run_later(delay, move |watcher, ctx| match relist {
            Some(freshness) => watcher.list(freshness, ctx),
            None => watcher.watch(ctx),
        });
    }
}

struct Meters {
    events: IntCounter,
    relists: IntCounter,
    failures: IntCounter,
    decode_errors: IntCounter,
    missing: prometheus::Gauge,
    last_heard: Arc<Mutex<Instant>>,
}

impl Meters {
    fn new(handle: &Handle, &Watch { view, store, .. }: &Watch) -> Self {
        let metrics = &handle.metrics;
        let counter = |name, help| metrics.counter(Page::Main, name, help, &["watcher"]).with_label_values(&[view]);
        let gauge = |name, help| metrics.gauge(Page::Main, name, help, &["watcher"]).with_label_values(&[view]);

        let objects = gauge("headroom_watcher_objects", "Objects held.");
        let silence =
            gauge("headroom_watcher_silence_seconds", "Time since the last event, bookmark or clean end of a watch.");
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        let (store, heard) = (store(handle), last_heard.clone());
        metrics.before_scrape(view, move || {
            objects.set(store.count() as f64);
            silence.set(heard.lock().elapsed().as_secs_f64());
        });
        Self {
            events: counter("headroom_watcher_events_total", "Watch events received, bookmarks included."),
            relists: counter("headroom_watcher_relists_total", "Lists begun after the first one completed."),
            failures: counter("headroom_watcher_failures_total", "Lists and watches that ended in an error."),
            decode_errors: counter("headroom_watcher_decode_errors_total", "Objects skipped as undecodable."),
            missing: gauge("headroom_watcher_crd_missing", "1 while the kind's CRD is not installed."),
            last_heard,
        }
    }
}
