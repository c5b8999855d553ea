//! A PriorityClass.

use serde::{Deserialize, Serialize};

use crate::{DecodeError, Key, Kind, View, kind, wire::Meta, wire_object};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PriorityClass {
    pub value: i32,
    pub preemption_policy: Option<String>,
}

impl View for PriorityClass {
    const KIND: &'static Kind = kind::PRIORITY_CLASS;
    type Wire = Wire;

    fn project(_: &Key, Wire { value, preemption_policy, .. }: Wire) -> Result<Self, DecodeError> {
        Ok(Self { value, preemption_policy })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wire {
    metadata: Meta,
    value: i32,
    preemption_policy: Option<String>,
}

wire_object!(Wire);
