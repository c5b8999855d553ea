//! A node, without its heartbeats and image list.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{
    DecodeError, Key, Kind, Labels, Resources, View,
    json::or_default,
    kind, names,
    wire::{self, Meta, ResourceList},
    wire_object,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub labels: Labels,
    /// Only those under [`names::NODE_PREFIX`], and the usage thresholds.
    pub annotations: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The keys and values of its `PreferNoSchedule` taints.
    pub soft_taints: Labels,
    pub cordoned: bool,
    pub ready: bool,
}

impl Node {
    /// The allocatable before amplification. An annotation that does not parse counts as absent.
    pub fn raw_allocatable(&self) -> Cow<'_, Resources> {
        let mut allocatable = Cow::Borrowed(&self.allocatable);
        if let Some(Ok(raw)) = self.annotations.get(names::RAW_ALLOCATABLE_ANNOTATION).map(serde_json::from_str) {
            allocatable.to_mut().combine(&raw, |_, raw| raw);
        }
        allocatable
    }

    /// The CPU normalization ratio in the node's annotation, if that is a positive number.
    pub fn normalization_ratio(&self) -> Option<f64> {
        let ratio: f64 = self.annotations.get(names::NORMALIZATION_ANNOTATION)?.parse().ok()?;
        (ratio.is_finite() && ratio > 0.0).then_some(ratio)
    }
}

impl View for Node {
    const KIND: &'static Kind = kind::NODE;
    const FROM_PROTOBUF: Option<wire::FromProtobuf<Wire>> = Some(wire::from_protobuf);
    type Wire = Wire;

    fn project(_: &Key, Wire { metadata, spec, status }: Wire) -> Result<Self, DecodeError> {
        let soft_taints = spec.taints.iter().filter(|taint| taint.effect == "PreferNoSchedule");
        Ok(Self {
            labels: metadata.labels.iter().collect(),
            annotations: metadata
                .annotations
                .iter()
                .filter(|(key, _)| key.starts_with(names::NODE_PREFIX) || *key == names::USAGE_THRESHOLDS_ANNOTATION)
                .collect(),
            capacity: wire::resources(&status.capacity)?,
            allocatable: wire::resources(&status.allocatable)?,
            soft_taints: soft_taints.map(|taint| (&taint.key, &taint.value)).collect(),
            cordoned: spec.unschedulable,
            ready: status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True"),
        })
    }
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(message, required, tag = "2")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Spec::is_schedulable")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

wire_object!(Wire);

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    #[prost(bool, tag = "4")]
    unschedulable: bool,
    /// Only the extender reads them, so they are not recorded.
    #[prost(message, repeated, tag = "5")]
    #[serde(deserialize_with = "or_default", skip_serializing)]
    taints: Vec<Taint>,
}

impl Spec {
    fn is_schedulable(&self) -> bool {
        !self.unschedulable
    }
}

#[derive(Clone, PartialEq, prost::Message, Deserialize)]
#[serde(default)]
struct Taint {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    #[serde(deserialize_with = "or_default")]
    value: String,
    #[prost(string, tag = "3")]
    effect: String,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(btree_map = "string, message", tag = "1")]
    capacity: ResourceList,
    #[prost(btree_map = "string, message", tag = "2")]
    allocatable: ResourceList,
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
struct Condition {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(string, tag = "2")]
    status: String,
}
