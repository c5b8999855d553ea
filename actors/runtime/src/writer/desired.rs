//! What reconcilers hand to the writer.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use headroom_model::{Key, View};
use serde_json::Value;

use crate::{
    Event, Store,
    cluster::{Cluster, ClusterError},
};

/// The state that one reconciler wants for one object.
pub trait Desired: Send + Sync + 'static {
    type View: View;

    /// What it takes to get there from `stored`, or `None` if nothing. It is asked again just before sending, with
    /// the newest view known, our own writes included.
    fn change(&self, stored: Option<&Self::View>) -> Option<Change>;

    /// Called after each attempt to write it. A failed one is retried.
    fn attempted(&self, _verb: &str, _result: Result<(), &ClusterError>) -> Option<Event> {
        None
    }
}

type Edit = dyn FnOnce(Value) -> Option<Value> + Send;

/// One write. A patch is a JSON merge patch of the fields that we own; the writer adds the object's UID.
pub struct Change {
    pub(super) action: Action,
    pub(super) exact: bool,
    pub(super) premise: Option<Premise>,
}

pub(super) enum Action {
    Create(Value),
    Patch(Value),
    PatchStatus(Value),
    Edit(Box<Edit>),
    Delete,
}

impl Change {
    fn new(action: Action) -> Self {
        Self { action, exact: false, premise: None }
    }

    /// The writer fills in the type and the name.
    pub fn create(object: Value) -> Self {
        Self::new(Action::Create(object))
    }

    pub fn patch(patch: Value) -> Self {
        Self::new(Action::Patch(patch))
    }

    pub fn patch_status(patch: Value) -> Self {
        Self::new(Action::PatchStatus(patch))
    }

    /// For a patch that needs more of the object than its view holds: `edit` gets all of it from a live read.
    pub fn edit(edit: impl FnOnce(Value) -> Option<Value> + Send + 'static) -> Self {
        Self::new(Action::Edit(Box::new(edit)))
    }

    pub fn delete() -> Self {
        Self::new(Action::Delete)
    }

    /// Applies only to the very version that it was computed from, and is recomputed on a conflict. A patch needs
    /// this if it replaces a list or a value that others write too.
    pub fn if_unchanged(self) -> Self {
        Self { exact: true, ..self }
    }

    /// For anything destructive.
    pub fn provided(self, premise: Premise) -> Self {
        Self { premise: Some(premise), ..self }
    }

    /// The object or patch, where it is known without a live read.
    pub fn body(&self) -> Option<&Value> {
        match &self.action {
            Action::Create(body) | Action::Patch(body) | Action::PatchStatus(body) => Some(body),
            Action::Edit(_) | Action::Delete => None,
        }
    }

    pub fn verb(&self) -> &'static str {
        match self.action {
            Action::Create(_) => "create",
            Action::Patch(_) | Action::PatchStatus(_) | Action::Edit(_) => "patch",
            Action::Delete => "delete",
        }
    }
}

type Check = dyn FnOnce(Arc<dyn Cluster>) -> BoxFuture<'static, Result<bool, ClusterError>> + Send;

/// What a decision rested on, to be confirmed by a live read just before the write.
pub struct Premise {
    pub(super) check: Box<Check>,
    pub(super) calm: Duration,
}

impl Premise {
    /// The object is still as `seen`, where `None` means absent. If it is not, the store takes in what the server
    /// said, and so the reconciler decides again; it must do so on any update of that object.
    pub fn new<V: View>(store: Store<V>, key: Key, seen: Option<Arc<V>>) -> Self {
        let check = move |cluster: Arc<dyn Cluster>| -> BoxFuture<'static, _> {
            Box::pin(async move {
                let exists = store.refresh(&*cluster, &key).await?;
                Ok(exists == seen.is_some() && (!exists || store.get(key.as_str()) == seen))
            })
        };
        Self { check: Box::new(check), calm: Duration::ZERO }
    }

    /// And the API server has been back for this long from any outage, so that others have had time to write.
    pub fn after_calm(self, calm: Duration) -> Self {
        Self { calm, ..self }
    }
}
