//! The API server's ResourceQuota admission, for one more pod.

use headroom_model::{
    Key, Resources,
    names::{CPU, HUGE_PAGES, MEMORY},
    views::pod::Spec,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{containers, quantity, totals};

pub fn check(name: &Key, quota: &Value, pod: &Value) -> Result<(), String> {
    let scopes = quota["spec"]["scopes"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| json!({"scopeName": it, "operator": "Exists"}));
    let terms = quota["spec"]["scopeSelector"]["matchExpressions"].as_array().into_iter().flatten().cloned();
    if !scopes.chain(terms).all(|term| is_in_scope(&term, pod)) {
        return Ok(());
    }
    for (key, hard) in quota["spec"]["hard"].as_object().into_iter().flatten() {
        let (side, resource) = match key.split_once('.') {
            Some((side @ ("requests" | "limits"), resource)) => (side, resource),
            _ => ("requests", key.as_str()),
        };
        let lacks = |container: &&Value| container["resources"][side][resource].is_null();
        if [CPU, MEMORY].contains(&resource)
            && pod["spec"]["resources"].is_null()
            && let Some(container) = containers(pod).find(lacks)
        {
            let container = &container["name"];
            return Err(format!(
                "the ResourceQuota {name} limits {key}, which the container {container} must then specify"
            ));
        }
        // Kubernetes does not count other names under kubernetes.io/, such as batch-cpu.
        let is_extended =
            key.starts_with("requests.") && resource.contains('/') && !resource.contains("kubernetes.io/");
        let asked = match resource {
            "pods" | "count/pods" => 1,
            CPU | MEMORY | "ephemeral-storage" => totals(pod, side).amount(resource),
            _ if is_extended || resource.starts_with(HUGE_PAGES) => totals(pod, side).amount(resource),
            _ => 0,
        };
        let amount = |value: &Value| quantity(value).map_or(0, |it| Resources::amount_of(resource, it));
        let (used, hard) = (amount(&quota["status"]["used"][key]), amount(hard));
        if asked > 0 && used.saturating_add(asked) > hard {
            let [asked, used, hard] = [asked, used, hard].map(|it| Resources::quantity_of(resource, it));
            return Err(format!("the ResourceQuota {name} has no room for {asked} of {key}: {used} of {hard} is used"));
        }
    }
    Ok(())
}

/// A scope that is not known here matches no pod.
fn is_in_scope(term: &Value, pod: &Value) -> bool {
    let spec = &pod["spec"];
    let is_best_effort = || Spec::deserialize(spec).is_ok_and(|spec| spec.is_best_effort() == Ok(true));
    let class = &spec["priorityClassName"];
    let is_listed = term["values"].as_array().is_some_and(|values| values.contains(class));
    match (term["scopeName"].as_str(), term["operator"].as_str()) {
        (Some("BestEffort"), _) => is_best_effort(),
        (Some("NotBestEffort"), _) => !is_best_effort(),
        (Some("Terminating"), _) => !spec["activeDeadlineSeconds"].is_null(),
        (Some("NotTerminating"), _) => spec["activeDeadlineSeconds"].is_null(),
        (Some("PriorityClass"), Some("In")) => is_listed,
        (Some("PriorityClass"), Some("NotIn")) => !is_listed,
        (Some("PriorityClass"), Some("Exists")) => !class.is_null(),
        (Some("PriorityClass"), Some("DoesNotExist")) => class.is_null(),
        _ => false,
    }
}
