//! What can be wrong with a profile.

use headroom_model::{SelectorError, views::colocation_profile::ColocationProfile};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use serde_json::Value;

use crate::{
    Json,
    strategic::{self, Marked, PatchError},
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("spec.{field} is invalid, so the profile selects nothing: {error}")]
    Selector { field: &'static str, error: SelectorError },
    #[error("spec.probability is {0:?}: it must be a whole number such as 25, or a percentage such as \"25%\"")]
    Probability(String),
    #[error("spec.probability is {0}: it should be from 0 to 100")]
    ProbabilityRange(i32),
    #[error("spec.priorityClassName is {0:?}: there is no such PriorityClass")]
    NoPriorityClass(String),
    #[error("spec.{field} would give pods a label that the API server refuses: {error}")]
    Label { field: &'static str, error: SelectorError },
    #[error("spec.{0}")]
    Patch(#[from] PatchError),
    #[error("spec.patch does not fit a pod: {}", .0.escape_debug())]
    PatchType(String),
    #[error("it and the profiles beside it keep undoing each other's changes, so the controller applies none of them")]
    NeverSettles,
}

/// Every fault that shows without a pod or a cluster to try the profile on.
pub fn faults(profile: &ColocationProfile) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (field, selector) in [("selector", &profile.selector), ("namespaceSelector", &profile.namespace_selector)] {
        faults.extend(selector.clone().and_then(Result::err).map(|error| Fault::Selector { field, error }));
    }
    match &profile.probability {
        Ok(0..=100) => {}
        Ok(percent) => faults.push(Fault::ProbabilityRange(*percent)),
        Err(text) => faults.push(Fault::Probability(text.clone())),
    }
    let changes = &profile.changes;
    let set = changes.labels.iter().map(|(key, value)| ("labels", key, value.clone()));
    let mapped = changes.label_keys_mapping.values().map(|key| ("labelKeysMapping", key, String::new()));
    let suffixed = changes.label_suffixes.iter().map(|(key, suffix)| ("labelSuffixes", key, format!("x{suffix}")));
    for (field, key, value) in set.chain(mapped).chain(suffixed) {
        // A selector holds its keys and values to the rules for labels.
        let label = LabelSelector { match_labels: Some([(key.clone(), value)].into()), ..Default::default() };
        faults.extend(headroom_model::Selector::new(&label).err().map(|error| Fault::Label { field, error }));
    }
    faults.extend(changes.patch.as_ref().and_then(|patch| check_patch(patch).err()));
    faults
}

/// Merges the patch with its own content: on a pod that has every field it names, each of its directives is read.
fn check_patch(patch: &Value) -> Result<(), Fault> {
    let mut pod = strategic::content(patch, Marked::Kept).unwrap_or(Json::NULL);
    strategic::apply(&mut pod, patch)?;
    let text = pod.to_string();
    let typed = serde_path_to_error::deserialize::<_, Pod>(&mut serde_json::Deserializer::from_str(&text));
    typed.map(drop).map_err(|error| Fault::PatchType(error.to_string()))
}
