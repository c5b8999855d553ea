//! Applies recorded changes to a cluster that the replay's own controllers write to.
//!
//! A recorded object has what the manager at the time wrote, or lacks it if none ran. Storing it whole would undo the
//! replay's writes and provoke new ones. So only what changed since the object's last entry is applied, and once an
//! object is known, the fields that a manager alone writes are the replay's.

use std::{collections::BTreeMap, sync::Arc};

use headroom_input::{Entry, LastApplied};
use headroom_model::{Key, Kind, Timestamp, kind};
use headroom_runtime::{Child, Owned, Rebase, Watch, cluster::MemoryCluster};
use serde_json::{Map, Value};

use super::Observer;

pub struct Rebaser {
    pub cluster: Arc<MemoryCluster>,
    pub entries: u64,
    pub undecodable: u64,
    pub slo_config: Key,
    /// A manifest of the SLO ConfigMap, applied over each recorded state of it.
    candidate: Option<Entry>,
    watches: Vec<Watch>,
    owned: Vec<Owned>,
    /// The last entry for each object of an owned kind, as JSON.
    recorded: BTreeMap<(&'static Kind, Key), Box<str>>,
}

impl Rebaser {
    pub fn new(controllers: &[Child], slo_config: Key, candidate: Option<Entry>) -> Self {
        let (watches, owned) =
            (crate::watches(controllers), controllers.iter().flat_map(Child::owned).copied().collect());
        let (cluster, recorded) = Default::default();
        Self { cluster, entries: 0, undecodable: 0, slo_config, candidate, watches, owned, recorded }
    }

    /// For an input that has no SLO ConfigMap to apply the candidate over.
    pub fn create_candidate(&mut self, observer: &mut dyn Observer) {
        if let Some(candidate) = self.candidate.clone().filter(|it| !self.cluster.contains(it.kind, &it.key)) {
            self.store(&candidate, None, observer);
        }
    }

    pub fn apply(&mut self, mut entry: Entry, time: Option<Timestamp>, observer: &mut dyn Observer) {
        entry.default_namespace(&self.slo_config);
        self.entries += 1;
        let is_settings = entry.kind == kind::CONFIG_MAP && entry.key == self.slo_config;
        if let Some(candidate) = self.candidate.as_ref().filter(|_| is_settings) {
            let last_applied = if entry.keeps_last_applied { LastApplied::Annotated } else { LastApplied::Everything };
            let stored = entry.value().ok().filter(|_| !entry.deleted).unwrap_or_default();
            entry = candidate.applied_over(&stored, last_applied).unwrap_or_else(|_| candidate.clone());
        }
        if entry.deleted {
            self.recorded.remove(&(entry.kind, entry.key.clone()));
            self.cluster.delete(entry.kind, &entry.key);
            return observer.applied(time, entry.kind, &entry.key, None);
        }
        self.store(&entry, time, observer);
    }

    fn store(&mut self, entry: &Entry, time: Option<Timestamp>, observer: &mut dyn Observer) {
        let Entry { kind, key, json, .. } = entry;
        let Some(watch) = self.watches.iter().find(|watch| watch.covers(kind, key)) else { return };
        match watch.recordable(key, json).map(|object| self.rebased(kind, key, object)) {
            Ok(None) => {}
            Ok(Some(object)) => {
                observer.applied(time, kind, key, Some(&object));
                self.cluster.apply(kind, key.clone(), object);
            }
            Err(error) => {
                self.undecodable += 1;
                tracing::warn!("{}; it is left out", entry.undecodable(error));
            }
        }
    }

    /// What to store, or `None` if nothing changes.
    fn rebased(&mut self, kind: &'static Kind, key: &Key, after: Value) -> Option<Value> {
        let mut owners = self.owned.iter().filter(|owned| owned.kind == kind).peekable();
        if owners.peek().is_none() {
            return Some(after);
        }
        let text: Box<str> = after.to_string().into();
        let before = self.recorded.insert((kind, key.clone()), text.clone());
        if before.as_ref() == Some(&text) {
            return None;
        }
        let Some(stored) = self.cluster.object(kind, key.as_str()) else { return Some(after) };
        let before: Value = before.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let [old_uid, new_uid] = [&before, &after].map(|object| object["metadata"]["uid"].as_str());
        if old_uid.zip(new_uid).is_some_and(|(old, new)| old != new) {
            return Some(after);
        }
        let mut result = stored.clone();
        merge(&mut result, &before, &after);
        let mut rebase = Rebase { before: &before, after: &after, stored: &stored, result: &mut result };
        rebase.keep(&["metadata", "uid"]);
        owners.for_each(|owned| (owned.fields)(&mut rebase));
        (result != stored).then_some(result)
    }
}

/// A three-way merge: applies to `stored` the changes from `before` to `after`. Null means absent.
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
