//! The manifests to try, and how applying them would change the stored objects.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use headroom_model::{
    Key, Options, kind,
    settings::Settings,
    views::{Pod, quota::Quota},
};
use headroom_quota::{Hierarchy, rules};
use serde_json::Value;

use crate::{
    commands::snapshot::Snapshot,
    difference::differences,
    input::{Entry, Input},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Manifests {
    entries: Vec<Entry>,
    remarks: Remarks,
}

#[derive(Default, serde::Serialize)]
pub struct Remarks {
    /// What the controllers would warn of, and what the webhooks would refuse.
    pub faults: Vec<String>,
    /// What the plan assumes or leaves out.
    pub notes: Vec<String>,
}

impl Manifests {
    pub fn read(files: &[PathBuf], options: &Options) -> Result<Self> {
        let (mut entries, mut remarks, wanted) = (Vec::new(), Remarks::default(), &options.slo_config);
        for file in files {
            let earlier = entries.len();
            for entry in Input::open(file)? {
                let mut entry = entry?;
                entry.place(&options.slo_config);
                if entry.kind == kind::QUOTA || (entry.kind, &entry.key) == (kind::CONFIG_MAP, &options.slo_config) {
                    entries.push(entry);
                } else if entry.kind == kind::CONFIG_MAP && entry.key.name() == wanted.name() {
                    remarks.faults.push(format!("{}: the manager reads {wanted}, and not {}", entry.origin, entry.key));
                } else {
                    remarks
                        .notes
                        .push(format!("{}: {} {} is not part of this plan", entry.origin, entry.kind, entry.key));
                }
            }
            ensure!(
                entries.len() > earlier,
                "{} has neither the ConfigMap {wanted} nor an ElasticQuota",
                file.display()
            );
        }
        Ok(Self { entries, remarks })
    }

    pub fn apply(self, snapshot: &mut Snapshot) -> Result<Remarks> {
        let Self { entries, remarks: Remarks { mut faults, mut notes } } = self;
        let (store, gates) = (snapshot.handle.store::<Quota>(), snapshot.options.gates);
        let stored: BTreeMap<_, _> = store.all().into_iter().collect();
        for entry in &entries {
            let mut applied = entry.clone();
            if let Some(stored) = snapshot.editable.get(&(entry.kind, entry.key.clone())) {
                let manifest = entry.value()?;
                let result = kubectl_apply(stored, &manifest);
                let kept = ["data", "spec"].into_iter().flat_map(|part| differences(&manifest[part], &result[part]));
                let kept = kept.map(|difference| difference.field).collect::<Vec<_>>().join(", ");
                if !kept.is_empty() {
                    notes.push(format!(
                        "{}: {} keeps its stored {kept}, as under kubectl apply",
                        entry.origin, entry.key
                    ));
                }
                applied.json = result.to_string();
            }
            if entry.kind == kind::CONFIG_MAP {
                let settings = applied.view::<Settings>()?;
                faults.extend(settings.findings().iter().map(|it| format!("{}: {it} ({})", entry.origin, it.effect)));
            }
            snapshot.assume(&applied)?;
        }

        // The webhook fills in defaults on creation only.
        let all = || store.all().into_iter().map(|(_, quota)| quota);
        for quota in rules::with_defaults(all()).iter().filter(|quota| !stored.contains_key(&quota.key)) {
            store.assume(quota.key.clone(), Some(Quota::clone(quota)));
        }
        let (quotas, pods): (Hierarchy, _) = (all().collect(), Pods(snapshot.handle.store::<Pod>().all()));
        for entry in &entries {
            let Some(new) = store.get(entry.key.as_str()).filter(|_| entry.kind == kind::QUOTA) else { continue };
            let broken = match stored.get(&entry.key) {
                Some(old) => rules::check_update(old, &new, &quotas, &pods, gates),
                None => rules::check_create(&new, &quotas, gates),
            };
            faults.extend(broken.iter().map(|fault| format!("{}: {fault}", entry.origin)));
        }
        Ok(Remarks { faults, notes })
    }
}

struct Pods(Vec<(Key, Arc<Pod>)>);

impl rules::PodCounts for Pods {
    fn labelled(&self, quota: &str) -> usize {
        self.0.iter().filter(|(_, pod)| pod.quota.as_deref() == Some(quota)).count()
    }

    fn living_in(&self, namespace: &str) -> usize {
        self.0.iter().filter(|(key, _)| key.namespace() == Some(namespace)).count()
    }
}

/// A field that the manifest lacks stays, unless the last manifest that was applied had it.
fn kubectl_apply(stored: &Value, manifest: &Value) -> Value {
    fn drop_abandoned(object: &mut Value, last: &Value, manifest: &Value) {
        let Some(fields) = object.as_object_mut() else { return };
        for (name, last) in last.as_object().into_iter().flatten() {
            match (fields.get_mut(name), manifest.get(name)) {
                (Some(inner), Some(wanted)) => drop_abandoned(inner, last, wanted),
                // kubectl's own annotation keeps that map in every manifest.
                (Some(inner), None) if name == "annotations" => drop_abandoned(inner, last, &Value::Null),
                _ => drop(fields.remove(name)),
            }
        }
    }
    let last =
        stored["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    let mut result = stored.clone();
    drop_abandoned(&mut result, &last.unwrap_or_default(), manifest);
    json_patch::merge(&mut result, manifest);
    result
}
