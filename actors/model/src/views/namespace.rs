//! A namespace, as its labels.

use crate::{DecodeError, Key, Kind, Labels, View, kind, wire};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub labels: Labels,
}

impl View for Namespace {
    const KIND: &'static Kind = kind::NAMESPACE;
    type Wire = wire::Named;

    fn project(_: &Key, wire: wire::Named) -> Result<Self, DecodeError> {
        Ok(Self { labels: wire.metadata.labels.iter().collect() })
    }
}
