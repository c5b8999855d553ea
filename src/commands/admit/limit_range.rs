//! The API server's LimitRanger.

use headroom_model::{Key, Quantity, Resources};
use serde_json::Value;

use super::{containers, fill_in, quantity, totals};

fn items<'a>(range: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    range["spec"]["limits"].as_array().into_iter().flatten().filter(move |item| item["type"] == kind)
}

/// A stored LimitRange has these fallbacks filled in already, and a manifest does not.
pub fn apply_defaults(range: &Value, container: &mut Value) {
    for item in items(range, "Container") {
        ["default", "max"].iter().for_each(|field| fill_in(container, "limits", &item[field]));
        ["defaultRequest", "default", "max", "min"]
            .iter()
            .for_each(|field| fill_in(container, "requests", &item[field]));
    }
}

pub fn check(name: &Key, range: &Value, pod: &Value) -> Result<(), String> {
    let refuse = |subject: &str, cause| format!("the LimitRange {name} refuses {subject}: {cause}");
    for container in containers(pod) {
        let side = |side: &str| serde::Deserialize::deserialize(&container["resources"][side]).unwrap_or_default();
        let (subject, requests, limits) =
            (format!("the container {}", container["name"]), side("requests"), side("limits"));
        items(range, "Container")
            .try_for_each(|item| check_item(item, &requests, &limits))
            .map_err(|it| refuse(&subject, it))?;
        // A default limit can be below the container's own request, which no pod may have.
        if let Some((resource, _)) =
            requests.iter().find(|(it, request)| limits.get(it).is_some_and(|limit| *request > limit))
        {
            return Err(refuse(&subject, format!("its request for {resource} is above its limit")));
        }
    }
    let (requests, limits) = (totals(pod, "requests"), totals(pod, "limits"));
    items(range, "Pod").try_for_each(|item| check_item(item, &requests, &limits)).map_err(|it| refuse("the pod", it))
}

fn check_item(item: &Value, requests: &Resources, limits: &Resources) -> Result<(), String> {
    let bounds = |field: &str| {
        let listed = item[field].as_object().into_iter().flatten();
        listed.filter_map(|(name, bound)| Some((name.as_str(), quantity(bound)?))).collect::<Vec<(&str, Quantity)>>()
    };
    for (name, min) in bounds("min") {
        let is_below = |amount| amount < Resources::amount_of(name, min);
        if requests.get(name).is_none_or(is_below) || limits.get(name).is_some_and(is_below) {
            return Err(format!("it must request at least {min} of {name}"));
        }
    }
    for (name, max) in bounds("max") {
        let is_above = |amount| amount > Resources::amount_of(name, max);
        if limits.get(name).is_none_or(is_above) || requests.get(name).is_some_and(is_above) {
            return Err(format!("it must have a limit of at most {max} for {name}"));
        }
    }
    for (name, ratio) in bounds("maxLimitRequestRatio") {
        let (request, limit) = (i128::from(requests.amount(name)), i128::from(limits.amount(name)));
        if request == 0 || limit == 0 || limit * 1000 > request * i128::from(ratio.millis()) {
            return Err(format!("it must have a limit for {name} of at most {ratio} times its request"));
        }
    }
    Ok(())
}
