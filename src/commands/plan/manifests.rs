//! The manifests to try, and how applying them would change the stored objects.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use headroom_input::{Entry, Input, LastApplied};
use headroom_model::{
    Key, Kind, Options, kind,
    settings::Settings,
    views::{Pod, quota::Quota},
};
use headroom_quota::{Hierarchy, rules};
use serde_json::Value;

use crate::{commands::snapshot::Snapshot, difference::differences};

pub const KINDS: [&Kind; 2] = [kind::CONFIG_MAP, kind::QUOTA];

pub struct Manifests {
    entries: Vec<Entry>,
    messages: Messages,
}

#[derive(Clone, Default, serde::Serialize)]
pub struct Messages {
    /// What the controllers would warn of, and what the webhooks would refuse.
    pub faults: Vec<String>,
    /// What the plan assumes or leaves out.
    pub notes: Vec<String>,
    /// Whether the source could not tell what `kubectl apply` would do with some field.
    #[serde(skip)]
    pub is_uncertain: bool,
}

impl Manifests {
    pub fn read(files: &[PathBuf], options: &Options) -> Result<Self> {
        let (mut entries, mut messages, wanted) = (Vec::new(), Messages::default(), &options.slo_config);
        for file in files {
            let (earlier, Messages { faults, notes, .. }) = (entries.len(), &mut messages);
            for entry in Input::open(file, kind::ALL)? {
                let mut entry = entry?;
                entry.default_namespace(&options.slo_config);
                if entry.kind == kind::QUOTA || (entry.kind, &entry.key) == (kind::CONFIG_MAP, &options.slo_config) {
                    entries.push(entry);
                } else if entry.kind == kind::CONFIG_MAP && entry.key.name() == wanted.name() {
                    faults.push(format!("{}: the manager reads {wanted}, and not {}", entry.origin, entry.key));
                } else {
                    notes.push(format!("{}: {} {} is not part of this plan", entry.origin, entry.kind, entry.key));
                }
            }
            let file = file.display();
            ensure!(entries.len() > earlier, "{file} has neither the ConfigMap {wanted} nor an ElasticQuota");
        }
        Ok(Self { entries, messages })
    }

    /// `whole` and `stored` are the objects and the quotas before any manifest. `if_unknown` stands in for a last applied
    /// manifest that the source has not kept.
    pub fn apply(
        &self,
        snapshot: &mut Snapshot,
        whole: &BTreeMap<(&'static Kind, Key), Entry>,
        stored: &BTreeMap<Key, Arc<Quota>>,
        if_unknown: LastApplied,
    ) -> Result<Messages> {
        let (entries, Messages { mut faults, mut notes, mut is_uncertain }) = (&self.entries, self.messages.clone());
        let (store, gates) = (snapshot.handle.store::<Quota>(), snapshot.options.gates);
        for entry in entries {
            let mut applied = entry.clone();
            if let Some(before) = whole.get(&(entry.kind, entry.key.clone())) {
                let (origin, key, object) = (&entry.origin, &entry.key, before.value()?);
                let kept =
                    extra_fields(&entry.value()?, &entry.applied_over(&object, LastApplied::Annotated)?.value()?);
                applied = entry.applied_over(
                    &object,
                    if before.keeps_last_applied { LastApplied::Annotated } else { if_unknown },
                )?;
                if !kept.is_empty() && before.keeps_last_applied {
                    notes.push(format!("{origin}: {key} keeps its stored {kept}, as under kubectl apply"));
                } else if !kept.is_empty() {
                    is_uncertain = true;
                    let shown = if if_unknown == LastApplied::Everything { "dropped" } else { "kept" };
                    notes.push(format!(
                        "{origin}: a version 1 recording cannot tell whether kubectl apply would drop {kept} from {key}; \
                         this plan shows the worse outcome, with that {shown}"
                    ));
                }
            }
            if entry.kind == kind::CONFIG_MAP {
                let settings = applied.view::<Settings>()?;
                faults.extend(settings.findings().iter().map(|it| format!("{}: {it} ({})", entry.origin, it.effect)));
            }
            snapshot.load(&applied)?;
        }

        // The webhook fills in defaults on creation.
        let all = || store.all().into_iter().map(|(_, quota)| quota);
        for quota in rules::with_defaults(all()).iter().filter(|quota| !stored.contains_key(&quota.key)) {
            store.load(quota.key.clone(), Some(Quota::clone(quota)));
        }
        let (quotas, pods): (Hierarchy, _) = (all().collect(), snapshot.handle.store::<Pod>());
        for entry in entries {
            let Some(new) = store.get(entry.key.as_str()).filter(|_| entry.kind == kind::QUOTA) else { continue };
            let broken = match stored.get(&entry.key) {
                Some(old) => rules::check_update(old, &new, &quotas, &pods, gates),
                None => rules::check_create(&new, &quotas, gates),
            };
            faults.extend(broken.iter().map(|fault| format!("{}: {fault}", entry.origin)));
        }
        Ok(Messages { faults, notes, is_uncertain })
    }
}

/// The fields of `data` and `spec` that `object` has beyond `manifest`, as a list for people.
fn extra_fields(manifest: &Value, object: &Value) -> String {
    let fields = ["data", "spec"].into_iter().flat_map(|part| differences(&manifest[part], &object[part]));
    fields.map(|difference| difference.field).collect::<Vec<_>>().join(", ")
}
