//! A desired state with its type erased, and one attempt to write it.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use headroom_model::{Key, Version};
use serde_json::Value;

use super::desired::{Action, Change, Desired};
use crate::{
    Event, Handle, Store,
    cluster::{Cluster, ClusterError, Raw, Target, Write},
};

#[derive(Clone)]
pub(crate) struct Intent(Arc<dyn Erased>);

/// A change, and the object that it was computed from.
pub(super) struct Plan {
    pub change: Change,
    uid: Box<str>,
    version: Version,
}

pub(super) enum Outcome {
    Written,
    Needless,
    /// Its premise failed, or the Lease ran out; it is tried again after at least this long.
    Held(Duration),
    Failed(ClusterError),
}

trait Erased: Send + Sync {
    fn target(&self) -> Target;
    fn plan(&self) -> Option<Plan>;
    fn absorb(&self, reply: &Raw);
    fn refresh<'a>(&'a self, cluster: &'a dyn Cluster) -> BoxFuture<'a, Result<bool, ClusterError>>;
    fn attempted(&self, verb: &str, result: Result<(), &ClusterError>) -> Option<Event>;
}

struct Typed<D: Desired> {
    desired: D,
    store: Store<D::View>,
    key: Key,
    /// The object that the reconciler had in mind; another of the same name is not written.
    uid: Option<Box<str>>,
}

impl<D: Desired> Erased for Typed<D> {
    fn target(&self) -> Target {
        Target::of::<D::View>(self.key.clone())
    }

    fn plan(&self) -> Option<Plan> {
        let Some(stored) = self.store.stored(self.key.as_str()) else {
            return Some(Plan { change: self.desired.change(None)?, uid: "".into(), version: Version(0) });
        };
        if self.uid.as_ref().is_some_and(|uid| *uid != stored.uid) {
            return None;
        }
        Some(Plan { change: self.desired.change(Some(&stored.view))?, uid: stored.uid, version: stored.version })
    }

    fn absorb(&self, reply: &Raw) {
        self.store.absorb(reply);
    }

    fn refresh<'a>(&'a self, cluster: &'a dyn Cluster) -> BoxFuture<'a, Result<bool, ClusterError>> {
        Box::pin(self.store.refresh(cluster, &self.key))
    }

    fn attempted(&self, verb: &str, result: Result<(), &ClusterError>) -> Option<Event> {
        self.desired.attempted(verb, result)
    }
}

impl Intent {
    pub fn new<D: Desired>(store: Store<D::View>, key: &Key, desired: D) -> Self {
        let uid = store.stored(key.as_str()).map(|stored| stored.uid);
        Self(Arc::new(Typed { desired, store, key: key.clone(), uid }))
    }

    pub(super) fn plan(&self) -> Option<Plan> {
        self.0.plan()
    }

    pub(super) async fn attempt(self, plan: Plan, handle: Handle) -> Outcome {
        self.try_attempt(plan, &handle).await.unwrap_or_else(Outcome::Failed)
    }

    async fn try_attempt(&self, plan: Plan, handle: &Handle) -> Result<Outcome, ClusterError> {
        let (target, cluster) = (self.0.target(), &handle.cluster);
        let Plan { change: Change { action, exact, premise }, uid, version } = plan;
        if let Some(premise) = premise {
            if !(premise.check)(cluster.clone()).await? {
                return Ok(Outcome::Held(Duration::ZERO));
            }
            if let Some(left) = premise.calm.checked_sub(cluster.steady_for()).filter(|left| !left.is_zero()) {
                return Ok(Outcome::Held(left));
            }
        }
        let guarded = |mut patch: Value, version: Option<Value>| {
            patch["metadata"]["uid"] = (*uid).into();
            if let Some(version) = version {
                patch["metadata"]["resourceVersion"] = version;
            }
            patch
        };
        // To the server, version zero would mean no precondition at all.
        let version = exact.then(|| version.max(Version(1)).to_string().into());
        let write = match action {
            Action::Create(object) => Write::create(&target, object),
            Action::Patch(patch) => Write::Patch(guarded(patch, version)),
            Action::PatchStatus(patch) => Write::PatchStatus(guarded(patch, version)),
            Action::Delete => Write::Delete { uid },
            Action::Edit(edit) => {
                let whole = cluster.get(&Target::json(target.kind, target.key.clone())).await?;
                let Some(whole) = whole.map(|whole| whole.parse::<Value>()).transpose()? else {
                    return Ok(Outcome::Needless);
                };
                let version = whole["metadata"]["resourceVersion"].clone();
                let Some(patch) = edit(whole) else { return Ok(Outcome::Needless) };
                Write::Patch(guarded(patch, Some(version)))
            }
        };
        handle.leadership.during(self.send(&target, write, handle)).await.unwrap_or(Ok(Outcome::Held(Duration::ZERO)))
    }

    async fn send(&self, target: &Target, write: Write, handle: &Handle) -> Result<Outcome, ClusterError> {
        let (verb, creates, deletes) = (write.verb(), matches!(write, Write::Create(_)), write.body().is_none());
        let reply = handle.send(target, write).await;
        if let Some(event) = self.0.attempted(verb, reply.as_ref().map(drop)) {
            handle.report(event);
        }
        match reply {
            Ok(_) if deletes => Ok(Outcome::Written),
            Ok(object) => {
                self.0.absorb(&object);
                Ok(Outcome::Written)
            }
            // If it is gone, the watch will bring the deletion. If not, nothing else would bring this write back.
            Err(error) if error.is(404) && !creates => {
                if self.0.refresh(&*handle.cluster).await? {
                    Err(error)
                } else {
                    Ok(Outcome::Needless)
                }
            }
            Err(error) => {
                // We may have been behind (a changed UID is a 422), or the write may have landed after all.
                if error.code().is_none_or(|code| matches!(code, 409 | 422)) {
                    self.0.refresh(&*handle.cluster).await.ok();
                }
                Err(error)
            }
        }
    }
}
