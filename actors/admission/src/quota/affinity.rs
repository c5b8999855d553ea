//! Ties a pod to the nodes of its quota tree.

use headroom_model::views::quota_profile::QuotaProfile;
use serde_json::{Value, json};

use crate::{Json, PatchBuilder, Refusal};

const TERMS: &[&str] =
    &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
const EXPRESSIONS: &str = "matchExpressions";

/// Adds the profile's node selector to the pod's required node affinity. Terms are alternatives, so each one gets it.
pub fn require_profile_nodes(pod: &mut PatchBuilder, profile: &QuotaProfile) -> Result<(), Refusal> {
    if let Err(error) = &profile.selector {
        let subject = format_args!("spec.nodeSelector of its quota tree's ElasticQuotaProfile {}", profile.key);
        return Err(Refusal::unreadable(subject, error));
    }
    let requirements = requirements(profile);
    // An empty selector takes every node, where an empty term would take none.
    if requirements.is_empty() {
        return Ok(());
    }
    let Some(terms) = pod.get_mut(TERMS).and_then(Json::items_mut).filter(|terms| !terms.is_empty()) else {
        pod.set(TERMS, json!([{EXPRESSIONS: requirements}]));
        return Ok(());
    };
    for term in terms {
        match term.get_mut(&[EXPRESSIONS]).and_then(Json::items_mut) {
            Some(expressions) => expressions.extend(requirements.iter().cloned().map(Json::from)),
            None => term.set(&[EXPRESSIONS], json!(requirements)),
        }
    }
    Ok(())
}

fn requirements(profile: &QuotaProfile) -> Vec<Value> {
    let Some(selector) = &profile.node_selector else { return Vec::new() };
    let labels = selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
    labels.chain(selector.match_expressions.iter().flatten().map(|expression| json!(expression))).collect()
}
