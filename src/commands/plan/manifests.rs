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
    input::{Entry, Input},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Manifests(Vec<Entry>);

impl Manifests {
    pub fn read(files: &[PathBuf], options: &Options) -> Result<Self> {
        let mut entries = Vec::new();
        for file in files {
            let earlier = entries.len();
            for entry in Input::open(file)? {
                let mut entry = entry?;
                entry.place(&options.slo_config);
                if entry.kind == kind::QUOTA || (entry.kind, &entry.key) == (kind::CONFIG_MAP, &options.slo_config) {
                    entries.push(entry);
                }
            }
            let wanted = &options.slo_config;
            ensure!(
                entries.len() > earlier,
                "{} has neither the ConfigMap {wanted} nor an ElasticQuota",
                file.display()
            );
        }
        Ok(Self(entries))
    }

    /// Returns their faults: what the controllers would warn of, and what the webhooks would refuse.
    pub fn apply(&self, snapshot: &mut Snapshot) -> Result<Vec<String>> {
        let (store, gates) = (snapshot.handle.store::<Quota>(), snapshot.options.gates);
        let stored: BTreeMap<_, _> = store.all().into_iter().collect();
        let mut faults = Vec::new();
        for entry in &self.0 {
            let mut applied = entry.clone();
            if entry.kind == kind::CONFIG_MAP {
                let settings = entry.view::<Settings>()?;
                faults.extend(settings.findings().iter().map(|it| format!("{}: {it}; {}", entry.origin, it.effect)));
            } else if let Some(stored) = snapshot.quotas.get(&entry.key) {
                applied.json = over(stored, entry.value()?).to_string();
            }
            snapshot.assume(&applied)?;
        }

        // The webhook fills in defaults on creation only.
        let all = || store.all().into_iter().map(|(_, quota)| quota);
        for quota in rules::with_defaults(all()).iter().filter(|quota| !stored.contains_key(&quota.key)) {
            store.assume(quota.key.clone(), Some(Quota::clone(quota)));
        }
        let (quotas, pods): (Hierarchy, _) = (all().collect(), Pods(snapshot.handle.store::<Pod>().all()));
        for entry in &self.0 {
            let Some(new) = store.get(entry.key.as_str()).filter(|_| entry.kind == kind::QUOTA) else { continue };
            let broken = match stored.get(&entry.key) {
                Some(old) => rules::check_update(old, &new, &quotas, &pods, gates),
                None => rules::check_create(&new, &quotas, gates),
            };
            faults.extend(broken.iter().map(|fault| format!("{}: {fault}", entry.origin)));
        }
        Ok(faults)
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

/// As `kubectl apply` has it: a label or annotation that the manifest lacks stays, unless the last one had it.
fn over(stored: &Value, mut manifest: Value) -> Value {
    let last =
        stored["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    let last: Value = last.unwrap_or_default();
    for field in ["labels", "annotations"] {
        let mut kept = stored["metadata"][field].as_object().cloned().unwrap_or_default();
        kept.retain(|name, _| last["metadata"][field].get(name).is_none());
        kept.extend(manifest["metadata"][field].as_object().cloned().unwrap_or_default());
        manifest["metadata"][field] = kept.into();
    }
    manifest
}
