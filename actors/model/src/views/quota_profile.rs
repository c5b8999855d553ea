//! An ElasticQuotaProfile.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use super::quota::{Problem, TREE_LABEL, non_empty, read};
use crate::{
    DecodeError, Key, Kind, Labels, Selector, SelectorError, Text, View,
    json::{is_default, or_default},
    kind, names,
    wire::Meta,
    wire_object,
};

pub const RESOURCE_KEYS_ANNOTATION: &str = "quota.scheduling.koordinator.sh/resource-keys";

/// Asks for a root quota as large as a group of nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaProfile {
    pub key: Key,
    /// As labelled; the controller fills it in.
    pub tree: Option<Text>,
    pub quota_name: Text,
    pub quota_labels: Labels,
    /// As written, for copying into a pod's node affinity.
    pub node_selector: Option<LabelSelector>,
    /// The same, checked. `None` selects no node.
    pub selector: Result<Option<Selector>, SelectorError>,
    /// Above 0 and at most 1.
    pub ratio: Option<f64>,
    /// The resources that the quota's min and max name.
    pub resource_keys: Vec<Text>,
    /// What was read as absent.
    pub problems: Vec<Problem>,
}

impl View for QuotaProfile {
    const KIND: &'static Kind = kind::QUOTA_PROFILE;
    type Wire = Wire;

    fn project(key: &Key, Wire { metadata, spec }: Wire) -> Result<Self, DecodeError> {
        let mut problems = Vec::new();
        let ratio = spec.resource_ratio.and_then(|text| {
            let ratio = text.parse().ok().filter(|ratio| *ratio > 0.0 && *ratio <= 1.0);
            if ratio.is_none() {
                let cause = format!("{text:?} is not a number above 0 and at most 1");
                problems.push(Problem { field: "spec.resourceRatio", cause });
            }
            ratio
        });
        let resource_keys: Vec<String> = read(&metadata, RESOURCE_KEYS_ANNOTATION, &mut problems)
            .unwrap_or_else(|| vec![names::CPU.into(), names::MEMORY.into()]);
        Ok(Self {
            key: key.clone(),
            tree: non_empty(metadata.label(TREE_LABEL)),
            quota_name: spec.quota_name.as_str().into(),
            quota_labels: spec.quota_labels.iter().collect(),
            selector: spec.node_selector.as_ref().map(Selector::new).transpose(),
            node_selector: spec.node_selector,
            ratio,
            resource_keys: resource_keys.iter().map(|key| names::current(key).into()).collect(),
            problems,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
}

wire_object!(Wire);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub quota_name: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub quota_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_ratio: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: Option<LabelSelector>,
}
