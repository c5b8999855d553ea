//! How shares change, what new quotas get, and whether the mins still fit.

use std::collections::BTreeSet;

use headroom_input::Origin;
use headroom_model::{
    Key, Resources, Text, View,
    names::QUOTA_NAME_LABEL,
    settings::Code,
    views::{Pod, quota::Figure},
};
use headroom_quota::Ledger;
use serde::Serialize;
use serde_json::json;

use super::compare::Change;
use crate::commands::{check::Diagnostic, words::amount};

#[derive(Serialize)]
pub struct ShareChange {
    pub quota: Text,
    pub resource: Text,
    pub used: i64,
    #[serde(flatten)]
    pub share: Change<i64>,
}

/// One resource of a quota that does not exist yet.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewShare {
    pub quota: Text,
    pub resource: Text,
    pub min: i64,
    pub max: i64,
    /// With the pods that exist. A quota with none has no share.
    pub share: i64,
    /// Once the pods of every new quota ask for its max.
    pub share_at_max: i64,
}

pub fn share_changes(before: &Ledger, after: &Ledger) -> Vec<ShareChange> {
    let mut changes = Vec::new();
    for new in after.reports() {
        let Some(old) = new.quota.and_then(|quota| before.report_of(&quota.key)) else { continue };
        let (old, shared) = (&old.figures[Figure::Runtime], &new.figures[Figure::Runtime]);
        for resource in old.iter().chain(shared.iter()).map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let share = Change { before: old.amount(resource), after: shared.amount(resource) };
            if share.before != share.after {
                let used = new.figures[Figure::Used].amount(resource);
                changes.push(ShareChange { quota: new.name.clone(), resource: resource.clone(), used, share });
            }
        }
    }
    changes
}

/// Consumes the ledger, since it adds imaginary pods to it.
pub fn new_shares(before: &Ledger, mut after: Ledger) -> Vec<NewShare> {
    let is_new = |key: &Key| before.report_of(key).is_none();
    let quotas: Vec<_> =
        after.reports().filter_map(|it| it.quota.filter(|quota| is_new(&quota.key)).cloned()).collect();
    let share =
        |ledger: &Ledger, key| ledger.report_of(key).map(|it| it.figures[Figure::Runtime].clone()).unwrap_or_default();
    let now: Vec<Resources> = quotas.iter().map(|quota| share(&after, &quota.key)).collect();
    for quota in quotas.iter().filter(|quota| !quota.place.is_parent) {
        let pod = json!({"metadata": {"labels": {QUOTA_NAME_LABEL: quota.name}}, "spec": {"containers": [{"resources": {"requests": quota.max}}]}});
        let pod = serde_json::from_value(pod).ok().and_then(|wire| Pod::project(&quota.key, wire).ok());
        after.pod_changed(None, pod.as_ref());
    }
    after.recompute();
    let mut rows = Vec::new();
    for (quota, now) in quotas.iter().zip(now) {
        let at_max = share(&after, &quota.key);
        rows.extend(quota.max.iter().map(|(name, max)| NewShare {
            quota: quota.name.clone(),
            resource: name.clone(),
            min: quota.min.amount(name),
            max,
            share: now.amount(name),
            share_at_max: at_max.amount(name),
        }));
    }
    rows
}

/// For each tree and resource: the mins of its top-level quotas, where they add up to more than its pool.
fn excess_mins(ledger: &Ledger) -> BTreeSet<(Option<Text>, Text, i64, i64)> {
    let (mut excess, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for report in ledger.reports().filter(|report| report.depth == 1) {
        let Some(quota) = report.quota else { continue };
        // Working out the terms divides the whole pool again, so one quota for each resource is enough.
        let unseen =
            quota.min.iter().filter(|(name, _)| seen.insert((quota.place.tree.clone(), (*name).clone()))).count();
        for terms in if unseen > 0 { report.share_terms() } else { Vec::new() } {
            let (sum, pool) = (i64::try_from(terms.min_sum).unwrap_or(i64::MAX), terms.pool.unwrap_or(0));
            excess.extend((sum > pool).then(|| (quota.place.tree.clone(), terms.resource, sum, pool)));
        }
    }
    excess
}

/// Only an excess that the manifests cause or change is reported.
pub fn mins_above_pool(before: &Ledger, after: &Ledger) -> Vec<Diagnostic> {
    let warn = |(tree, resource, sum, pool): &(Option<Text>, Text, i64, i64)| {
        let place = tree.as_ref().map_or("the cluster".into(), |tree| format!("the tree {tree}"));
        let [sum, pool] = [sum, pool].map(|it| amount(resource, Some(*it)));
        let cause = format!(
            "the quotas' mins for {resource} add up to {sum}, and {place} has {pool}, so not every min can be met"
        );
        Diagnostic::at(&Origin::file("plan"), Code::MinsExceedPool, cause)
    };
    excess_mins(after).difference(&excess_mins(before)).map(warn).collect()
}
