//! A ClusterColocationProfile: which pods it selects, and what it does to them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    DecodeError, Key, Kind, Selector, SelectorError, View,
    json::{is_default, or_default},
    kind,
    wire::Meta,
    wire_object,
};

pub const MANAGED_LABEL: &str = "config.koordinator.sh/controller-managed";
pub const SKIP_RESOURCES_ANNOTATION: &str = "config.koordinator.sh/skip-update-resources";

/// A mistake in one field is kept in that field, so that it can be reported and the rest still read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColocationProfile {
    pub name: String,
    pub selector: Option<Result<Selector, SelectorError>>,
    pub namespace_selector: Option<Result<Selector, SelectorError>>,
    /// The percentage of the selected pods that it applies to, or the text that is no percentage.
    pub probability: Result<i32, String>,
    /// A pod that it selects keeps its `cpu` and `memory`.
    pub keeps_resource_names: bool,
    /// Labelled for the controller.
    pub managed: bool,
    pub terminating: bool,
    pub changes: Changes,
}

/// An empty string means that the field is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Changes {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub label_keys_mapping: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub annotation_keys_mapping: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub label_suffixes: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub scheduler_name: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub qos_class: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub priority_class_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub koordinator_priority: Option<i32>,
    /// A strategic merge patch.
    #[serde(skip_serializing_if = "is_default")]
    pub patch: Option<Value>,
}

impl View for ColocationProfile {
    const KIND: &'static Kind = kind::COLOCATION_PROFILE;
    type Wire = Wire;

    fn project(key: &Key, Wire { metadata, spec }: Wire) -> Result<Self, DecodeError> {
        Ok(Self {
            name: key.name().into(),
            selector: spec.selector.as_ref().map(Selector::new),
            namespace_selector: spec.namespace_selector.as_ref().map(Selector::new),
            probability: match spec.probability {
                None => Ok(100),
                Some(IntOrString::Int(percent)) => Ok(percent),
                Some(IntOrString::String(text)) => text.strip_suffix('%').and_then(|n| n.parse().ok()).ok_or(text),
            },
            keeps_resource_names: metadata.common.annotation(SKIP_RESOURCES_ANNOTATION).is_some(),
            managed: metadata.common.label(MANAGED_LABEL) == Some("true"),
            terminating: metadata.deletion_timestamp.is_some(),
            changes: spec.changes,
        })
    }

    /// The rest of a patch can hold a container's environment.
    fn redact(profile: &mut Value) {
        crate::recordable::retain(&mut profile["spec"], "patch", |part| part == "metadata");
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

wire_object!(Wire, metadata.common);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(flatten)]
    common: Meta,
    #[serde(skip_serializing_if = "is_default")]
    deletion_timestamp: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(skip_serializing_if = "is_default")]
    selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "is_default")]
    namespace_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "is_default")]
    probability: Option<IntOrString>,
    #[serde(flatten)]
    changes: Changes,
}
