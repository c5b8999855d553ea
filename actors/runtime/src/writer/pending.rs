//! A desired state with its type erased, and one attempt to write it.

use std::{sync::Arc, time::Duration};

use headroom_model::{Key, ResourceVersion};

use super::desired::{Action, Change, Desired, LiveCheck};
use crate::{
    AnyStore, Event, Handle, Store, Stored,
    cluster::{ClusterError, Target, Write},
};

#[derive(Clone)]
pub(crate) struct PendingWrite(Arc<dyn AnyDesired>);

/// Counts one reconciler's [`PendingWrite`]s, wherever they are: in a mailbox, in a queue or in flight.
#[derive(Clone, Default)]
pub(crate) struct PendingCount(Arc<()>);

impl PendingCount {
    pub fn is_zero(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// A change, and the UID and version of the object that it was computed from.
pub(super) struct Computed {
    pub change: Change,
    base: Option<(Box<str>, ResourceVersion)>,
}

pub(super) enum Outcome {
    Written,
    NotNeeded,
    /// Its live check failed, or the Lease ran out. It is tried again after at least this long.
    Postponed(Duration),
    Failed(ClusterError),
}

trait AnyDesired: Send + Sync {
    fn object(&self) -> (&dyn AnyStore, &Key);
    fn differs(&self) -> bool;
    fn plan(&self) -> Option<Computed>;
    fn attempted(&self, verb: &str, result: Result<(), &ClusterError>) -> Option<Event>;
}

struct DesiredObject<D: Desired> {
    desired: D,
    store: Store<D::View>,
    key: Key,
    /// The object that the reconciler saw. Another of the same name is not written.
    uid: Option<Box<str>>,
    _counted: PendingCount,
}

impl<D: Desired> DesiredObject<D> {
    /// The stored object, if any; `None` if it has been replaced by another of the same name.
    fn stored(&self) -> Option<Option<Stored<D::View>>> {
        let stored = self.store.stored(self.key.as_str());
        self.uid.as_ref().zip(stored.as_ref()).is_none_or(|(uid, stored)| *uid == stored.uid).then_some(stored)
    }
}

impl<D: Desired> AnyDesired for DesiredObject<D> {
    fn object(&self) -> (&dyn AnyStore, &Key) {
        (&self.store, &self.key)
    }

    fn differs(&self) -> bool {
        self.stored().is_some_and(|stored| self.desired.differs(stored.as_ref().map(|stored| &*stored.view)))
    }

    fn plan(&self) -> Option<Computed> {
        let stored = self.stored()?;
        let change = self.desired.change(stored.as_ref().map(|stored| &*stored.view))?;
        Some(Computed { change, base: stored.map(|stored| (stored.uid, stored.version)) })
    }

    fn attempted(&self, verb: &str, result: Result<(), &ClusterError>) -> Option<Event> {
        self.desired.attempted(verb, result)
    }
}

impl PendingWrite {
    pub fn new<D: Desired>(store: Store<D::View>, key: &Key, desired: D, count: &PendingCount) -> Self {
        let uid = store.stored(key.as_str()).map(|stored| stored.uid);
        Self(Arc::new(DesiredObject { desired, store, key: key.clone(), uid, _counted: count.clone() }))
    }

    pub(super) fn differs(&self) -> bool {
        self.0.differs()
    }

    pub(super) fn plan(&self) -> Option<Computed> {
        self.0.plan()
    }

    pub(super) async fn attempt(self, plan: Computed, handle: Handle) -> Outcome {
        self.try_attempt(plan, &handle).await.unwrap_or_else(Outcome::Failed)
    }

    async fn try_attempt(&self, Computed { change, base }: Computed, handle: &Handle) -> Result<Outcome, ClusterError> {
        if let Some(LiveCheck { store, key, matches, outage_grace }) = change.live_check {
            let holds = matches(handle.refresh(&*store, &key).await?.as_ref());
            let grace_left = outage_grace.saturating_sub(handle.cluster.steady_for());
            if !holds || !grace_left.is_zero() {
                return Ok(Outcome::Postponed(if holds { grace_left } else { Duration::ZERO }));
            }
        }
        let (store, key) = self.0.object();
        let target = store.target(key.clone());
        let write = match (change.action, base) {
            (Action::Write(Write::Create(object)), _) => Write::create(&target, object),
            (_, None) => return Ok(Outcome::NotNeeded),
            (Action::Write(write), Some((uid, version))) => {
                write.only_on(&uid, change.is_conditional.then_some(version))
            }
            (Action::Edit(edit), Some((uid, _))) => {
                let Some(live) = handle.cluster.get(&Target::json(target.kind, key.clone())).await? else {
                    return Ok(Outcome::NotNeeded);
                };
                let live: serde_json::Value = live.parse()?;
                let version = live["metadata"]["resourceVersion"].as_str().and_then(ResourceVersion::parse);
                let Some(patch) = edit(live) else { return Ok(Outcome::NotNeeded) };
                Write::Patch(patch).only_on(&uid, version)
            }
        };
        handle.leadership.during(self.send(write, handle)).await.unwrap_or(Ok(Outcome::Postponed(Duration::ZERO)))
    }

    async fn send(&self, write: Write, handle: &Handle) -> Result<Outcome, ClusterError> {
        let ((store, key), verb, creates) = (self.0.object(), write.verb(), matches!(write, Write::Create(_)));
        let reply = handle.write(store, key, write).await;
        if let Some(event) = self.0.attempted(verb, reply.as_ref().map(drop)) {
            handle.report(event);
        }
        match reply {
            Ok(_) => Ok(Outcome::Written),
            // If the object is gone, the watch will bring its deletion. If not, only a retry brings this write back.
            Err(error) if error.is(404) && !creates && handle.refresh(store, key).await?.is_none() => {
                Ok(Outcome::NotNeeded)
            }
            Err(error) => Err(error),
        }
    }
}
