//! A NodeSLO: the strategies that koordlet enforces on a node, and the node's stored usage history.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{DecodeError, Key, Kind, Shared, View, json::is_default, kind, names, wire::Meta, wire_object};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSlo {
    /// Whole, with the fields that others own. Most nodes share one of a few.
    pub spec: Shared<Value>,
    /// The annotation [`names::HISTORY_ANNOTATION`].
    pub history: Option<Box<str>>,
}

impl View for NodeSlo {
    const KIND: &'static Kind = kind::NODE_SLO;
    type Wire = Wire;

    fn project(_: &Key, wire: Wire) -> Result<Self, DecodeError> {
        let history = wire.metadata.annotation(names::HISTORY_ANNOTATION).map(Box::from);
        Ok(Self { spec: Shared::new(wire.spec), history })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Meta,
    #[serde(skip_serializing_if = "is_default")]
    spec: Value,
}

wire_object!(Wire);
