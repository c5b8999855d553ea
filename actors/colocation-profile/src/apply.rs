//! Which objects a profile selects, and what it does to one.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{
    Labels, Selector, SelectorError, names,
    views::{
        colocation_profile::{Changes, ColocationProfile},
        priority_class::PriorityClass,
    },
};
use headroom_patch::{PatchBuilder, strategic};
use serde_json::Value;

use crate::ProfileFault;

/// An absent selector matches everything, and an invalid one nothing.
fn matches<'a>(selector: &Option<Result<Selector, SelectorError>>, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    selector.as_ref().is_none_or(|checked| checked.as_ref().is_ok_and(|selector| selector.matches_with(label)))
}

pub fn selects_labels<'a>(profile: &ColocationProfile, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    matches(&profile.selector, label)
}

pub fn selects_namespace(profile: &ColocationProfile, labels: &Labels) -> bool {
    matches(&profile.namespace_selector, |key| labels.get(key))
}

/// Whether `spec.probability` includes an object whose random number is `roll`, from 0 to 99.
pub fn is_sampled(profile: &ColocationProfile, roll: u8) -> Result<bool, ProfileFault> {
    profile.probability.clone().map(|percent| i32::from(roll) < percent).map_err(ProfileFault::Probability)
}

/// Applies a profile as the webhooks do. `pod_spec` is the path to the pod's spec; an object that has none there gets no scheduler or
/// priority. `class` is the PriorityClass that the profile names, if that exists.
pub fn admit(
    object: &mut PatchBuilder,
    changes: &Changes,
    pod_spec: &[&str],
    class: Option<&PriorityClass>,
) -> Result<(), ProfileFault> {
    set_metadata(object, changes, &changes.label_suffixes);
    if let Some(spec) = object.get_mut(pod_spec).filter(|spec| spec.fields().is_some()) {
        if !changes.scheduler_name.is_empty() {
            spec.set(&["schedulerName"], changes.scheduler_name.as_str());
        }
        if !changes.priority_class_name.is_empty() {
            let class = class.ok_or_else(|| ProfileFault::NoPriorityClass(changes.priority_class_name.clone()))?;
            spec.set(&["priorityClassName"], changes.priority_class_name.as_str());
            spec.set(&["priority"], Value::from(class.value));
            match &class.preemption_policy {
                Some(policy) => spec.set(&["preemptionPolicy"], policy.as_str()),
                None => drop(spec.remove(&["preemptionPolicy"])),
            }
        }
    }
    patch(object, changes)
}

/// Applies a profile as the controller does, to a pod that may have had it applied before. `all` is every profile with
/// suffixes, since another profile's suffix may follow this one's.
pub(crate) fn reapply(
    pod: &mut PatchBuilder,
    changes: &Changes,
    all: &[Arc<ColocationProfile>],
) -> Result<(), ProfileFault> {
    // Remove a suffix that is already there, so that the key mappings copy the same value as the first time.
    let mut suffixes = changes.label_suffixes.clone();
    for (key, suffix) in &mut suffixes {
        let Some(label) = pod.label(key).map(str::to_owned) else { continue };
        let others: Vec<_> = all.iter().filter_map(|profile| profile.changes.label_suffixes.get(key)).collect();
        if let Some(stem) = stem_before(&label, suffix, &others) {
            pod.set_label(key, stem);
            *suffix = label[stem.len()..].to_owned();
        }
    }
    set_metadata(pod, changes, &suffixes);
    patch(pod, changes)
}

/// What is left of `label` in front of `suffix`, if nothing but `others` follows that.
fn stem_before<'a>(mut label: &'a str, suffix: &str, others: &[&String]) -> Option<&'a str> {
    loop {
        if let Some(stem) = label.strip_suffix(suffix) {
            return Some(stem);
        }
        let shorter = others.iter().filter(|other| !other.is_empty()).filter_map(|other| label.strip_suffix(*other));
        label = shorter.min_by_key(|rest| rest.len())?;
    }
}

fn set_metadata(object: &mut PatchBuilder, changes: &Changes, suffixes: &BTreeMap<String, String>) {
    for (map, values, mapping) in [
        ("labels", &changes.labels, &changes.label_keys_mapping),
        ("annotations", &changes.annotations, &changes.annotation_keys_mapping),
    ] {
        for (key, value) in values {
            object.set(&["metadata", map, key], value.as_str());
        }
        for (from, to) in mapping {
            if let Some(value) = object.get(&["metadata", map, from]).cloned() {
                object.set(&["metadata", map, to], value);
            }
        }
    }
    for (key, suffix) in suffixes {
        if let Some(label) = object.label(key) {
            object.set_label(key, &[label, suffix].concat());
        }
    }
    if !changes.qos_class.is_empty() {
        object.set_label(names::QOS_LABEL, &changes.qos_class);
    }
    if let Some(priority) = changes.koordinator_priority {
        object.set_label(names::PRIORITY_LABEL, &priority.to_string());
    }
}

fn patch(object: &mut PatchBuilder, changes: &Changes) -> Result<(), ProfileFault> {
    changes.patch.as_ref().map_or(Ok(()), |patch| Ok(strategic::apply(object, patch)?))
}
