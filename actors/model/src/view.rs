//! How an object becomes a view: bytes, then the fields that we read, then a small immutable value.

use std::fmt::{self, Debug};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Key, Kind, QuantityError,
    wire::{self, Object},
};

/// What Headroom knows of one object. Equal views mean that nobody needs waking, so a view holds nothing that
/// changes without consequence, such as a resource version or a heartbeat.
pub trait View: Debug + PartialEq + Send + Sync + Sized + 'static {
    const KIND: &'static Kind;
    /// The name of its watcher. Two views of one kind each need their own.
    const NAME: &'static str = Self::KIND.plural;
    /// Set for kinds so numerous that they are read as protobuf.
    const FROM_PROTOBUF: Option<wire::FromProtobuf<Self::Wire>> = None;

    /// The fields that the view is made from, and all that a recording keeps.
    type Wire: Object + DeserializeOwned + Serialize;

    fn project(key: &Key, wire: Self::Wire) -> Result<Self, DecodeError>;

    /// Lets a view keep something of the one that it replaces, such as the last good settings.
    fn succeeding(self, _previous: &Self) -> Self {
        self
    }

    /// What stands in for this view once its object is deleted.
    fn remains(&self) -> Option<Self> {
        None
    }

    fn encoding() -> Encoding {
        if Self::FROM_PROTOBUF.is_some() { Encoding::Protobuf } else { Encoding::Json }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Protobuf,
}

/// A resource version. Within one kind, Kubernetes guarantees that they are integers in the order of the changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

impl Version {
    /// Zero, the oldest, where there is none.
    pub fn parse(text: &str) -> Self {
        Self(text.parse().unwrap_or(0))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

/// Which object this is, and which state of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub key: Key,
    pub uid: Box<str>,
    pub version: Version,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Text(#[from] std::str::Utf8Error),
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error("{0}")]
    Other(String),
}

pub fn decode<V: View>(encoding: Encoding, bytes: &[u8]) -> Result<(Identity, V), DecodeError> {
    let wire = wire::read(encoding, bytes, V::Wire::from_json, V::FROM_PROTOBUF)?;
    let identity = wire.meta().identity();
    let view = V::project(&identity.key, wire)?;
    Ok((identity, view))
}

/// Reads the name alone, which works even where the rest of the object is malformed.
pub fn identify(encoding: Encoding, bytes: &[u8]) -> Result<Identity, DecodeError> {
    let named = wire::read(encoding, bytes, wire::Named::from_json, Some(wire::from_protobuf))?;
    Ok(named.metadata.identity())
}
