//! Applies recorded changes to a cluster that the replay's own controllers write to.
//!
//! A recorded object has what the manager of the day wrote, or lacks it if none ran. Storing it whole would undo the
//! replay's writes and provoke new ones. So only what changed since the object's last entry is applied, and once an
//! object is known, the fields that a manager alone writes are the replay's.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{Key, Kind, Timestamp, kind, names, views::quota::Figure};
use headroom_node_resource::target::{LENT, ORIGIN_ANNOTATION};
use headroom_runtime::cluster::MemoryCluster;
use serde_json::{Map, Value};

use super::Observer;
use crate::input::Entry;

pub struct Rebaser {
    pub cluster: Arc<MemoryCluster>,
    pub entries: u64,
    pub undecodable: u64,
    pub slo_config: Key,
    /// The last entry for each object that both sides write, as JSON.
    recorded: BTreeMap<(&'static Kind, Key), Box<str>>,
}

impl Rebaser {
    pub fn new(slo_config: Key) -> Self {
        Self { cluster: Arc::default(), entries: 0, undecodable: 0, slo_config, recorded: BTreeMap::new() }
    }

    pub fn apply(&mut self, mut entry: Entry, time: Option<Timestamp>, observer: &mut dyn Observer) {
        entry.place(&self.slo_config);
        self.entries += 1;
        let (kind, key) = (entry.kind, &entry.key);
        if entry.deleted {
            self.recorded.remove(&(kind, key.clone()));
            self.cluster.delete(kind, key);
            return observer.took(time, kind, key, None);
        }
        match entry.slim() {
            Ok(object) => {
                if let Some(object) = object.and_then(|object| self.rebased(kind, key, object)) {
                    observer.took(time, kind, key, Some(&object));
                    self.cluster.apply(kind, key.clone(), object);
                }
            }
            Err(error) => {
                self.undecodable += 1;
                tracing::warn!("{error}; it is left out");
            }
        }
    }

    /// What to store, or `None` if nothing changes.
    fn rebased(&mut self, kind: &'static Kind, key: &Key, mut after: Value) -> Option<Value> {
        if kind == kind::NODE_METRIC {
            // Reports are most of a recording, and whole in each entry, so there is no need to keep the last.
            if let Some(mut stored) = self.cluster.object(kind, key.as_str()) {
                after["spec"] = stored["spec"].take();
                after["metadata"]["uid"] = stored["metadata"]["uid"].take();
            }
            return Some(after);
        }
        if ![kind::NODE, kind::NODE_SLO, kind::TOPOLOGY, kind::QUOTA, kind::QUOTA_PROFILE].contains(&kind) {
            return Some(after);
        }
        let text: Box<str> = after.to_string().into();
        let before = self.recorded.insert((kind, key.clone()), text.clone());
        if before.as_ref() == Some(&text) {
            return None;
        }
        let Some(stored) = self.cluster.object(kind, key.as_str()) else { return Some(after) };
        let before: Value = before.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        if before["metadata"]["uid"]
            .as_str()
            .zip(after["metadata"]["uid"].as_str())
            .is_some_and(|(old, new)| old != new)
        {
            return Some(after);
        }
        let mut merged = stored.clone();
        merge(&mut merged, &before, &after);
        if !is_wipe(&before, &after) {
            keep_ours(kind, &mut merged, &stored);
        }
        (merged != stored).then_some(merged)
    }
}

/// Makes to `stored` the changes that lead from `before` to `after`. Null is absent.
fn merge(stored: &mut Value, before: &Value, after: &Value) {
    if before == after {
        return;
    }
    let is_map = |side: &Value| side.is_object() || side.is_null();
    let Some(fields) = stored.as_object_mut().filter(|_| is_map(before) && is_map(after)) else {
        return *stored = after.clone();
    };
    for name in [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys) {
        merge(fields.entry(name).or_insert(Value::Null), &before[name], &after[name]);
    }
    fields.retain(|_, value| !value.is_null());
}

/// A kubelet that registers anew zeroes what the node lends. A manager would have changed the annotation too.
fn is_wipe(before: &Value, after: &Value) -> bool {
    let is_zeroed = |node: &Value| {
        [names::BATCH_CPU, names::BATCH_MEMORY].iter().all(|name| node["status"]["allocatable"][name] == "0")
    };
    let origin = |node: &Value| node["metadata"]["annotations"][ORIGIN_ANNOTATION].clone();
    is_zeroed(after) && !is_zeroed(before) && origin(before) == origin(after)
}

fn keep_ours(kind: &Kind, merged: &mut Value, stored: &Value) {
    let mut keep = |path: &[&str]| restore(merged, stored, path);
    keep(&["metadata", "uid"]);
    if kind == kind::NODE {
        keep(&["metadata", "annotations", ORIGIN_ANNOTATION]);
        for name in LENT {
            keep(&["status", "capacity", name]);
            keep(&["status", "allocatable", name]);
        }
    } else if kind == kind::QUOTA {
        keep(&["status"]);
        Figure::ALL
            .into_iter()
            .filter_map(Figure::annotation)
            .for_each(|name| keep(&["metadata", "annotations", name]));
    } else if kind == kind::NODE_SLO {
        let recorded = std::mem::replace(&mut merged["spec"], stored["spec"].clone());
        restore(&mut merged["spec"], &recorded, &["extensions"]);
    } else if kind == kind::TOPOLOGY {
        keep_zone_amounts(merged, stored);
    }
}

/// Makes the field at `path` what it is in `source`, where it may be absent.
fn restore(object: &mut Value, source: &Value, path: &[&str]) {
    let Some((name, rest)) = path.split_first() else { return object.clone_from(source) };
    match source.get(name) {
        Some(inner) if object.is_object() || object.is_null() => restore(&mut object[name], inner, rest),
        _ if rest.is_empty() => drop(object.as_object_mut().map(|fields| fields.remove(*name))),
        _ => object.get_mut(name).into_iter().for_each(|inner| restore(inner, &Value::Null, rest)),
    }
}

/// The zones are one list, in which the agent writes some resources and a manager the others.
fn keep_zone_amounts(merged: &mut Value, stored: &Value) {
    let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let is_lent = |resource: &Value| LENT.iter().any(|name| resource["name"] == *name);
    let stored_zones = list(&stored["zones"]);
    for zone in merged.get_mut("zones").and_then(Value::as_array_mut).into_iter().flatten() {
        let ours = stored_zones.iter().find(|ours| ours["name"] == zone["name"]).map(|ours| list(&ours["resources"]));
        let Some(resources) = zone.get_mut("resources").and_then(Value::as_array_mut) else { continue };
        resources.retain(|resource| !is_lent(resource));
        resources.extend(ours.into_iter().flatten().filter(is_lent));
        resources.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    }
}
