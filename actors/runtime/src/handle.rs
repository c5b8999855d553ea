//! The state that all actors share and that survives their restarts: the client, the clock, the stores and the metrics.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use headroom_model::{Key, View};
use parking_lot::Mutex;
use prometheus::IntCounterVec;

use serde_json::Value;

use crate::{
    AnyStore, Cached, Clock, Event, Leadership, Metrics, Page, Store, Stored, Supervisor, Unwritten,
    cluster::{Cluster, ClusterError, Raw, Target, Write},
    writer::{Submission, WriterAddress},
};

#[derive(Clone)]
pub struct Handle {
    pub cluster: Arc<dyn Cluster>,
    pub clock: Clock,
    pub leadership: Leadership,
    pub metrics: Arc<Metrics>,
    pub(crate) writer_address: WriterAddress,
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
            writer_address: WriterAddress::default(),
            supervisor: Arc::default(),
            shared: Arc::default(),
            writes,
        }
    }

    pub fn supervisor(&self) -> Option<&Supervisor> {
        self.supervisor.get()
    }

    /// The same handle with a connection pool of its own, served by the thread that uses it. A backlog on another
    /// thread then cannot delay its requests.
    pub fn with_own_client(&self) -> Self {
        Self { cluster: self.cluster.separate_client().unwrap_or_else(|| self.cluster.clone()), ..self.clone() }
    }

    /// The store of one view or derived value. It stays empty and unsynced unless a child watches or publishes it.
    pub fn store<V: Cached>(&self) -> Store<V> {
        self.shared_or(|| Store::new(self.clock.clone()))
    }

    /// The process's one value of type `T`, for state that must outlive a restarted actor.
    pub fn shared<T: Clone + Default + Send + 'static>(&self) -> T {
        self.shared_or(T::default)
    }

    fn shared_or<T: Clone + Send + 'static>(&self, new: impl Fn() -> T) -> T {
        let mut shared = self.shared.lock();
        let value = shared.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(new()));
        value.downcast_ref::<T>().cloned().unwrap_or_else(new)
    }

    /// Reads one object from the API server into its store, and returns it.
    pub async fn refresh(&self, store: &dyn AnyStore, key: &Key) -> Result<Option<Raw>, ClusterError> {
        let live = self.cluster.get(&store.target(key.clone())).await?;
        Ok(live.inspect(|live| store.absorb(live)))
    }

    /// Sends a write at once, leader or not, and keeps the store current: with the reply, or with a live read if the
    /// store may have been behind or the outcome is unknown.
    pub async fn write(&self, store: &dyn AnyStore, key: &Key, write: Write) -> Result<Raw, ClusterError> {
        let returns_object = !matches!(write, Write::Delete { .. } | Write::Post(..));
        let reply = self.send(&store.target(key.clone()), write).await;
        match &reply {
            Ok(object) if returns_object => store.absorb(object),
            // A UID that has changed is a 422.
            Err(error) if error.code().is_none_or(|code| matches!(code, 409 | 422)) => {
                self.refresh(store, key).await.ok();
            }
            _ => {}
        }
        reply
    }

    /// Patches the object only if it is still as `stored`, or creates it from `body` if `stored` is `None`. Returns
    /// `None` on a conflict, after which the store has the newer object and the caller should decide again.
    pub async fn write_if_unchanged<V: View>(
        &self,
        key: &Key,
        stored: Option<&Stored<V>>,
        body: Value,
    ) -> Result<Option<Raw>, ClusterError> {
        let write = match stored {
            Some(stored) => Write::Patch(body).only_on(&stored.uid, Some(stored.version)),
            None => Write::create(&Target::of::<V>(key.clone()), body),
        };
        match self.write(&self.store::<V>(), key, write).await {
            Err(error) if error.is(409) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Sends a write and counts it.
    pub(crate) async fn send(&self, target: &Target, write: Write) -> Result<Raw, ClusterError> {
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
        self.writer_address.submit(vec![Submission::Event(event)]);
    }

    /// What the writer would send now and has not: on a replica that never leads, every disagreement with the cluster.
    pub async fn unwritten(&self) -> Vec<Unwritten> {
        self.writer_address.unwritten().await
    }
}
