//! The one seam between Headroom and a cluster: a real API server, or one in memory.

mod framing;
mod health;
mod kube;
mod memory;

use std::time::Duration;

use bytes::Bytes;
use futures::{future::BoxFuture, stream::BoxStream};
use headroom_model::{Encoding, Key, Kind, Version, View};
use serde_json::Value;

pub use self::{
    kube::{Connection, Deadlines, KubeCluster},
    memory::{MemoryCluster, Written},
};

/// A stream from a cluster. It ends after its first error.
pub type Replies<T> = BoxStream<'static, Result<T, ClusterError>>;

pub trait Cluster: Send + Sync {
    fn list(&self, scope: &Scope, freshness: Freshness) -> Replies<Listed>;

    fn watch(&self, scope: &Scope, after: Version) -> Replies<Watched>;

    /// A live read, from no cache.
    fn get(&self, target: &Target) -> BoxFuture<'static, Result<Option<Raw>, ClusterError>>;

    fn write(&self, target: &Target, write: Write) -> BoxFuture<'static, Result<Raw, ClusterError>>;

    /// How long the server has been answering since its last outage.
    fn steady_for(&self) -> Duration {
        Duration::MAX
    }
}

/// One object, not yet decoded.
#[derive(Clone, Debug)]
pub struct Raw {
    pub encoding: Encoding,
    pub bytes: Bytes,
}

impl Raw {
    pub fn json(object: &Value) -> Self {
        Self { encoding: Encoding::Json, bytes: object.to_string().into() }
    }

    /// For objects that were asked for as JSON.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, ClusterError> {
        serde_json::from_slice(&self.bytes).map_err(ClusterError::garbled)
    }
}

/// Which objects to list or watch. The encoding is a wish; each [`Raw`] says what it is.
#[derive(Clone, Debug)]
pub struct Scope {
    pub kind: &'static Kind,
    pub encoding: Encoding,
    pub namespace: Option<String>,
    pub only: Option<Only>,
}

/// The field selectors that Headroom uses.
#[derive(Clone, Debug)]
pub enum Only {
    Named(String),
    /// The pods bound to this node.
    OnNode(String),
}

impl Scope {
    pub fn of<V: View>() -> Self {
        Self { encoding: V::encoding(), ..Self::json(V::KIND) }
    }

    pub fn json(kind: &'static Kind) -> Self {
        Self { kind, encoding: Encoding::Json, namespace: None, only: None }
    }

    pub fn only(self, key: &Key) -> Self {
        Self { namespace: key.namespace().map(String::from), only: Some(Only::Named(key.name().into())), ..self }
    }
}

/// One object, and the encoding wished for it.
#[derive(Clone, Debug)]
pub struct Target {
    pub kind: &'static Kind,
    pub key: Key,
    pub encoding: Encoding,
}

impl Target {
    pub fn of<V: View>(key: Key) -> Self {
        Self { kind: V::KIND, key, encoding: V::encoding() }
    }

    pub fn json(kind: &'static Kind, key: Key) -> Self {
        Self { kind, key, encoding: Encoding::Json }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Whatever the server's cache holds.
    Any,
    /// From the server's cache, once that has reached this version.
    NotOlderThan(Version),
    Latest,
}

#[derive(Debug)]
pub enum Listed {
    Item(Raw),
    End(Version),
}

#[derive(Clone, Debug)]
pub enum Watched {
    Applied(Raw),
    Deleted(Raw),
    Bookmark(Raw),
}

/// Patches are JSON merge patches; `metadata.uid` and `metadata.resourceVersion` in one are preconditions.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Value),
    Patch(Value),
    PatchStatus(Value),
    Delete { uid: Box<str> },
}

impl Write {
    /// Creates the target, with its type and name filled into `body`.
    pub fn create(target: &Target, mut body: Value) -> Self {
        body["apiVersion"] = target.kind.api_version.into();
        body["kind"] = target.kind.name.into();
        body["metadata"]["name"] = target.key.name().into();
        if let Some(namespace) = target.key.namespace() {
            body["metadata"]["namespace"] = namespace.into();
        }
        Self::Create(body)
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Patch(_) | Self::PatchStatus(_) => "patch",
            Self::Delete { .. } => "delete",
        }
    }

    pub fn body(&self) -> Option<&Value> {
        match self {
            Self::Create(body) | Self::Patch(body) | Self::PatchStatus(body) => Some(body),
            Self::Delete { .. } => None,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String, retry_after: Duration },
    /// No answer, or none in time. A write may have landed all the same.
    #[error("no answer from the API server: {0}")]
    Unreachable(String),
    #[error("the API server's answer makes no sense: {0}")]
    Garbled(String),
}

impl ClusterError {
    pub fn refused(code: u16, message: impl Into<String>) -> Self {
        Self::Refused { code, message: message.into(), retry_after: Duration::ZERO }
    }

    fn garbled(cause: impl ToString) -> Self {
        Self::Garbled(cause.to_string())
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub fn is(&self, code: u16) -> bool {
        self.code() == Some(code)
    }

    pub fn retry_after(&self) -> Duration {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }

    /// Whether a watch that ended so needs a new list: its version has expired (410) or lies ahead of the server
    /// (504), its kind is gone (404), or it holds something that we would only meet again.
    pub fn prevents_resuming(&self) -> bool {
        matches!(self, Self::Refused { code: 404 | 410 | 504, .. } | Self::Garbled(_))
    }

    pub(crate) fn label(&self) -> String {
        self.code().map_or("unreachable".into(), |code| code.to_string())
    }
}
