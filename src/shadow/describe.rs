//! Turns an unmade write into fields and values, and finds the documented difference from Koordinator that fits each.

use headroom_model::{
    Key, Kind, Quantity,
    class::Class,
    kind,
    names::{BATCH_CPU, BATCH_MEMORY, MID_CPU, MID_MEMORY},
    settings::{
        Policy, Section, Validity,
        overrides::{Form, OVERRIDES},
    },
    views::{
        Node, NodeMetric, Pod,
        colocation_profile::ColocationProfile,
        pod::Phase,
        quota::{DEFAULT, Figure, Quota},
    },
};
use headroom_node_resource::desired::LENT;
use headroom_runtime::{Handle, Index, Unwritten, cluster::Target};
use headroom_settings::InForce;
use serde_json::Value;

use super::summary::Disagreement;
use crate::difference::{Difference, differences_by_name};

const ALLOCATABLE: &str = "status.allocatable.";
const LONGEST_VALUE: usize = 60;

pub async fn describe(Unwritten { kind, key, owner, write, since }: &Unwritten, handle: &Handle) -> Vec<Disagreement> {
    let line = |field: &str, stored: String, headroom: String, explained_by| Disagreement {
        kind: kind.name,
        object: key.clone(),
        controller: owner,
        since: *since,
        field: field.into(),
        stored,
        headroom,
        explained_by,
    };
    let Some(patch) = write.body().filter(|_| write.verb() == "patch") else {
        let [stored, ours] = if write.verb() == "delete" { ["present", "absent"] } else { ["absent", "present"] };
        return vec![line("(object)", stored.into(), ours.into(), None)];
    };
    let stored = handle.cluster.get(&Target::json(kind, key.clone())).await;
    let Some(stored) = stored.ok().flatten().and_then(|stored| stored.parse::<Value>().ok()) else {
        return vec![line("(object)", "unreadable".into(), short(patch), None)];
    };
    let mut ours = stored.clone();
    json_patch::merge(&mut ours, patch);
    let mut all = differences_by_name(&with_parsed_annotations(stored), &with_parsed_annotations(ours));
    if let Some(node) = handle.store::<Node>().get(key.as_str()).filter(|_| *kind == kind::NODE) {
        all = without_incidental(all, InForce::settings(&handle.store()).colocation(&node).value.diff_threshold);
    }
    let lines = all.iter();
    lines.map(|it| line(&it.field, short(&it.before), short(&it.after), explanation(kind, key, it, handle))).collect()
}

/// A write to a node also carries the lent amounts that are within the threshold, and repeats each amount in the
/// capacity and in an annotation.
fn without_incidental(all: Vec<Difference>, threshold: f64) -> Vec<Difference> {
    let is_incidental = |it: &Difference| match it.field.strip_prefix(ALLOCATABLE) {
        Some(resource) => {
            let gap = millis(&it.before)
                .zip(millis(&it.after))
                .map(|(old, new)| old.abs_diff(new) as f64 / old.max(1) as f64);
            LENT.contains(&resource) && gap.is_some_and(|gap| gap <= threshold)
        }
        None => {
            all.iter().filter_map(|other| other.field.strip_prefix(ALLOCATABLE)).any(|name| it.field.ends_with(name))
        }
    };
    let essential: Vec<_> = all.iter().filter(|it| !is_incidental(it)).cloned().collect();
    if essential.is_empty() { all } else { essential }
}

fn millis(value: &Value) -> Option<i64> {
    value.as_str()?.parse().ok().map(Quantity::millis)
}

/// A quota's figures are JSON in annotations, and are compared resource by resource.
fn with_parsed_annotations(mut object: Value) -> Value {
    let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    for value in annotations.into_iter().flat_map(|map| map.values_mut()) {
        if let Some(parsed) = value.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object) {
            *value = parsed;
        }
    }
    object
}

fn short(value: &Value) -> String {
    let text = match value {
        Value::Null => "unset".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.char_indices().nth(LONGEST_VALUE).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

fn explanation(kind: &Kind, key: &Key, difference: &Difference, handle: &Handle) -> Option<&'static str> {
    let (theirs, ours) = (millis(&difference.before).unwrap_or(0), millis(&difference.after).unwrap_or(0));
    let (field, gap) = (difference.field.as_str(), theirs.abs_diff(ours));
    let settings = InForce::settings(&handle.store());
    let candidates = match kind {
        _ if kind == kind::NODE => return node_explanation(key, field, theirs, ours, handle),
        _ if kind == kind::TOPOLOGY => vec![
            (ours == 0 && theirs > 0, "NUMA zones are withdrawn with their node"),
            (gap > 0 && gap < 1000, "a zone's amounts are whole units"),
        ],
        _ if kind == kind::NODE_SLO => {
            let labels = &handle.store::<Node>().get(key.as_str())?.labels;
            let has_rule = |section| settings.rule_for(section, labels).is_some();
            let is_list = field.contains(".blocks") && has_rule(Section::Qos);
            vec![
                (
                    field.ends_with("totalNetworkBandwidth"),
                    "a node's bandwidth is inherited, and follows its annotation",
                ),
                (is_list, "a rule's list replaces the cluster's"),
                (field.contains("pageCache"), "the page cache fields are newer than Koordinator v1.8.0"),
                (
                    Section::ALL.iter().any(|it| settings.validity(*it) != Validity::Current),
                    "a broken key keeps its value",
                ),
            ]
        }
        _ if kind == kind::QUOTA && field.contains(Figure::Runtime.annotation()?) => {
            let quotas = handle.store::<Quota>();
            // Rounding moves a share by at most one unit for each quota, and CPU's unit is the millicore.
            let rounding = quotas.count() as u64 * if field.ends_with(".cpu") { 1 } else { 1000 };
            let default_is_used =
                quotas.find_map(|key, it| (key.name() == DEFAULT).then(|| !it.stored[Figure::Request].is_empty()));
            vec![
                (gap <= rounding, "shares are rounded by largest remainder"),
                (default_is_used == Some(true), "the built-in quotas take no share"),
            ]
        }
        _ if kind == kind::POD => {
            let label = field.strip_prefix("metadata.labels.")?;
            let suffixed =
                handle.store::<ColocationProfile>().find_map(|_, it| it.changes.label_suffixes.get(label).map(drop));
            vec![(suffixed.is_some(), "a profile's suffix is appended once")]
        }
        _ => Vec::new(),
    };
    candidates.into_iter().find_map(|(fits, text)| fits.then_some(text))
}

fn node_explanation(name: &Key, field: &str, theirs: i64, ours: i64, handle: &Handle) -> Option<&'static str> {
    let resource = field.strip_prefix(ALLOCATABLE).or(field.strip_prefix("status.capacity."))?;
    if resource.contains("gpu") || resource.contains("rdma") {
        return Some("device totals are exact");
    }
    let is_cpu = [BATCH_CPU, MID_CPU].contains(&resource);
    let is_batch = [BATCH_CPU, BATCH_MEMORY].contains(&resource);
    let node = handle.store::<Node>().get(name.as_str()).filter(|_| is_cpu || is_batch || resource == MID_MEMORY)?;
    let (colocation, now) = (InForce::settings(&handle.store()).colocation(&node).value, handle.clock.now());
    let report = handle.store::<NodeMetric>().get(name.as_str()).and_then(|metric| metric.report.clone());
    let is_silent = report.as_ref().is_none_or(|report| report.made(now) + colocation.degrade_time <= now);
    let mut pods = handle.store::<Pod>().by(Index::NODE, name.as_str());
    pods.retain(|pod| pod.phase != Phase::Finished);
    let has_mid_pod = pods.iter().any(|pod| pod.requests.amount(if is_cpu { MID_CPU } else { MID_MEMORY }) > 0);
    let is_measured = |pod: &Pod| report.as_ref().is_some_and(|report| report.pods.of(pod.id).is_some());
    let has_unmeasured = pods.iter().any(|pod| pod.class >= Class::Mid && !is_measured(pod));
    let policy = if is_cpu { colocation.cpu.policy } else { colocation.memory.policy };
    let ratios = OVERRIDES.iter().filter(|it| matches!(it.form, Form::Ratio(_)) && it.name.contains("cpu") == is_cpu);
    let mut percents = ratios.filter_map(|it| Some(node.labels.get(it.name)?.parse::<f64>().ok()? * 100.0));
    let is_less = is_batch && ours < theirs;
    let candidates = [
        (ours == 0 && colocation.enabled && is_silent, "a node whose koordlet is silent stops lending"),
        (is_less && has_mid_pod, "mid pods' requests reduce the batch amounts"),
        (
            is_less && policy == Policy::MaxUsageRequest && has_unmeasured,
            "a pod with no usage yet counts as its request",
        ),
        (
            ours > theirs && percents.any(|it| it.trunc() != (it + 1e-9).trunc()),
            "a ratio label such as 0.58 means 58%, not 57%",
        ),
    ];
    candidates.into_iter().find_map(|(fits, text)| fits.then_some(text))
}
