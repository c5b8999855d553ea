//! What every actor is built from, and what outlives any of them.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use headroom_model::View;
use parking_lot::Mutex;
use prometheus::IntCounterVec;

use crate::{
    Clock, Event, Leadership, Metrics, Page, Store, Supervisor, Unwritten,
    cluster::{Cluster, ClusterError, Raw, Target, Write},
    writer::{Outbox, Submission},
};

#[derive(Clone)]
pub struct Handle {
    pub cluster: Arc<dyn Cluster>,
    pub clock: Clock,
    pub leadership: Leadership,
    pub metrics: Arc<Metrics>,
    /// The least time between a reconciler's turns for updates that can wait. Zero unless it is set.
    pub gathering: Duration,
    pub(crate) outbox: Outbox,
    pub(crate) supervisor: Arc<OnceLock<Supervisor>>,
    shared: Arc<Mutex<HashMap<TypeId, Box<dyn Any + Send>>>>,
    writes: IntCounterVec,
}

impl Handle {
    pub fn new(cluster: Arc<dyn Cluster>, clock: Clock, leadership: Leadership) -> Self {
        let metrics = Arc::new(Metrics::default());
        let help = "Writes sent to the API server. The result is ok, an HTTP status, or unreachable.";
        let writes = metrics.counter(Page::Main, "headroom_writes_total", help, &["kind", "verb", "result"]);
        Self {
            cluster,
            clock,
            leadership,
            metrics,
            gathering: Duration::ZERO,
            outbox: Outbox::default(),
            supervisor: Arc::default(),
            shared: Arc::default(),
            writes,
        }
    }

    pub fn supervisor(&self) -> Option<&Supervisor> {
        self.supervisor.get()
    }

    /// The current views of one kind. It stays empty and unsynced unless some child watches that kind.
    pub fn store<V: View>(&self) -> Store<V> {
        self.shared()
    }

    /// The process's one value of type `T`, for state that must outlive a restarted actor.
    pub fn shared<T: Clone + Default + Send + 'static>(&self) -> T {
        let mut shared = self.shared.lock();
        let value = shared.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        value.downcast_ref::<T>().cloned().unwrap_or_default()
    }

    /// Sends a write at once, leader or not, and counts it. Reconcilers go through the writer instead.
    pub async fn send(&self, target: &Target, write: Write) -> Result<Raw, ClusterError> {
        let verb = write.verb();
        let reply = self.cluster.write(target, write).await;
        let result = reply.as_ref().map_or_else(ClusterError::label, |_| "ok".into());
        self.writes.with_label_values(&[target.kind.name, verb, &result]).inc();
        if reply.is_ok() {
            tracing::debug!(kind = target.kind.name, object = %target.key, verb, "wrote");
        }
        reply
    }

    /// Logs an Event, and records it in the cluster if this replica leads.
    pub fn report(&self, event: Event) {
        self.outbox.submit(vec![Submission::Event(event)]);
    }

    /// What the writer would send now and has not: on a replica that never leads, every disagreement with the cluster.
    pub async fn unwritten(&self) -> Vec<Unwritten> {
        self.outbox.unwritten().await
    }
}
