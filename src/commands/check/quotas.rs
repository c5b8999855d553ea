//! Checks quotas and quota profiles together, by the webhook's rules.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use headroom_input::Entry;
use headroom_model::{
    Key, is_domain, kind,
    settings::{Code, nearest},
    views::{Node, Pod, quota::Quota, quota_profile::QuotaProfile},
};
use headroom_quota::{
    Hierarchy,
    profile::root::{RootQuota, quota_key},
    rules::{self, Rule, Violation},
};
use headroom_replay::Snapshot;
use serde_json::json;

use super::{Applied, Base, Diagnostic};

/// Each suggestion compares a name with every parent, so only this many distinct missing names get one.
const MAX_SUGGESTIONS: usize = 20;

pub fn check(base: &Base, applied: &mut Applied, snapshot: &mut Snapshot) -> Result<()> {
    generate_roots(base, applied, snapshot)?;
    let (store, gates) = (snapshot.handle.store::<Quota>(), base.options.gates);
    let all = || store.all().into_iter().map(|(_, quota)| quota);
    // The webhook fills in defaults on creation.
    for quota in rules::with_defaults(all()).iter().filter(|quota| !base.quotas.contains_key(&quota.key)) {
        store.load(quota.key.clone(), Some(Quota::clone(quota)));
    }
    let (quotas, pods): (Hierarchy, _) = (all().collect(), snapshot.handle.store::<Pod>());
    let mut violations = if base.is_cluster { Vec::new() } else { rules::check_all(all(), gates) };
    for new in
        applied.of_kind(kind::QUOTA).filter_map(|entry| store.get(entry.key.as_str())).filter(|_| base.is_cluster)
    {
        violations.extend(match base.quotas.get(&new.key) {
            Some(old) => rules::check_update(old, &new, &quotas, &pods, gates),
            None => rules::check_create(&new, &quotas, gates),
        });
    }
    let mut entries: BTreeMap<&Key, &Entry> = applied.of_kind(kind::QUOTA).map(|entry| (&entry.key, entry)).collect();
    for entry in applied.deleted.iter().filter(|entry| entry.kind == kind::QUOTA) {
        violations
            .extend(base.quotas.get(&entry.key).into_iter().flat_map(|old| rules::check_delete(old, &quotas, &pods)));
        entries.insert(&entry.key, entry);
    }

    let (mut suggestions, mut faults) = (BTreeMap::new(), Vec::new());
    for Violation { quota, field, value, rule } in &violations {
        let Some(entry) = entries.get(quota) else { continue };
        let missing = value.as_deref().filter(|_| *rule == Rule::MissingParent);
        if let Some(name) = missing.filter(|_| suggestions.len() < MAX_SUGGESTIONS) {
            let parents = quotas.iter().filter(|it| it.place.is_parent).map(|it| it.name.as_str());
            suggestions.entry(name).or_insert_with(|| nearest(name, parents));
        }
        let code = match rule {
            Rule::MissingParent => Code::MissingParent,
            Rule::Ignored(_) => Code::IgnoredValue,
            _ => Code::QuotaRefused,
        };
        let value = value.as_ref().map_or_else(String::new, |value| format!("is \"{value}\": "));
        let fault = Diagnostic::of(entry, code, field, format!("{value}{rule}"));
        faults.push(fault.suggesting(missing.and_then(|name| *suggestions.get(name)?)));
    }
    applied.faults.extend(faults);
    Ok(())
}

/// Checks the quota profiles in the manifests, and stores the root quotas that the controller would write.
fn generate_roots(base: &Base, applied: &mut Applied, snapshot: &mut Snapshot) -> Result<()> {
    let (nodes, has_nodes) = (snapshot.handle.store::<Node>().all(), applied.of_kind(kind::NODE).next().is_some());
    for (key, profile) in snapshot.handle.store::<QuotaProfile>().all() {
        let entry = applied.objects.get(&(kind::QUOTA_PROFILE, key));
        applied.faults.extend(entry.into_iter().flat_map(|entry| profile_faults(entry, &profile)));
        if entry.is_none() && !has_nodes || profile.quota_name.is_empty() {
            continue;
        }
        let mut root = RootQuota::of(&profile, nodes.iter().map(|(_, node)| &**node));
        if !base.is_cluster {
            // The size of the nodes is unknown, so no child's min is held against it.
            root.min = root.max.clone();
        }
        let id = (kind::QUOTA, quota_key(&profile));
        let stored = applied.objects.get(&id).or(base.whole.get(&id)).map(Entry::value).transpose()?;
        let mut object = stored.unwrap_or_else(|| json!({"metadata": {"name": id.1.name()}}));
        let view: Option<Arc<Quota>> = snapshot.handle.store().get(id.1.as_str());
        json_patch::merge(&mut object, &root.fields(view.as_deref()));
        snapshot.load(&Entry::new(id.0, id.1, &object))?;
    }
    Ok(())
}

fn profile_faults(entry: &Entry, profile: &QuotaProfile) -> Vec<Diagnostic> {
    let fault = |path: &str, cause: String| Diagnostic::of(entry, Code::InvalidProfile, path, cause);
    let mut faults: Vec<_> = profile.problems.iter().map(|it| fault(it.field, it.cause.clone())).collect();
    faults.extend(profile.selector.as_ref().err().map(|error| fault("spec.nodeSelector", error.to_string())));
    if !profile.quota_name.is_empty() && !is_domain(&profile.quota_name) {
        faults.push(fault("spec.quotaName", super::manifest::NAME_RULE.into()));
    }
    faults
}
