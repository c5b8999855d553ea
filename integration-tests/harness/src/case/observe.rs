//! The fields that cases compare: those that controllers and webhooks own, with quantities as numbers.

use headroom_model::Quantity;
use serde_json::{Value, json};

const NODE: &str = "node.koordinator.sh/";
const QUOTA: &str = "quota.scheduling.koordinator.sh/";
const QUOTA_AMOUNTS: [&str; 10] = [
    "runtime",
    "request",
    "child-request",
    "guaranteed",
    "allocated",
    "non-preemptible-request",
    "non-preemptible-used",
    "total-resource",
    "unschedulable-resource",
    "shared-weight",
];

pub fn view(object: &Value) -> Value {
    without_nulls(&match object["kind"].as_str().unwrap_or_default() {
        "Node" => node(object),
        "NodeMetric" => or_empty(&object["spec"]),
        "NodeSLO" => node_slo(or_empty(&object["spec"])),
        "NodeResourceTopology" => by_name(&object["zones"], |zone| by_name(&zone["resources"], zone_resource)),
        "ElasticQuota" => quota(object),
        "ElasticQuotaProfile" => json!({"labels": or_empty(&object["metadata"]["labels"])}),
        "Pod" => pod(object, &object["spec"]),
        "Reservation" => pod(object, &object["spec"]["template"]["spec"]),
        kind => panic!("cases don't compare objects of kind {kind}"),
    })
}

fn node(node: &Value) -> Value {
    let parsed = |name: &str| annotation(node, NODE, name).map(parse);
    let gpu_labels = fields(&node["metadata"]["labels"]).filter(|(name, _)| name.starts_with(&format!("{NODE}gpu-")));
    json!({
        "capacity": amounts(&node["status"]["capacity"]),
        "allocatable": amounts(&node["status"]["allocatable"]),
        "gpuLabels": gpu_labels.map(|(name, value)| (name, value.clone())).collect::<Value>(),
        "originExtendedAllocatable": parsed("originExtendedAllocatable").map(|origin| amounts(&origin["resources"])),
        "cpuNormalizationRatio": annotation(node, NODE, "cpu-normalization-ratio"),
        "amplificationRatio": parsed("resource-amplification-ratio"),
        "rawAllocatable": parsed("raw-allocatable").map(|raw| amounts(&raw)),
    })
}

fn node_slo(mut spec: Value) -> Value {
    if [json!({}), json!({"Object": {}})].contains(&spec["extensions"]) {
        spec["extensions"] = Value::Null;
    }
    if let Some(bandwidth) = spec.pointer_mut("/systemStrategy/totalNetworkBandwidth") {
        *bandwidth = amount("bandwidth", bandwidth);
    }
    spec
}

fn zone_resource(resource: &Value) -> Value {
    let whole = |amount: Value| amount.as_i64().or(amount.as_f64().map(|fraction| fraction as i64));
    let name = resource["name"].as_str().unwrap_or_default();
    json!(["capacity", "allocatable", "available"].map(|field| whole(amount(name, &resource[field]))))
}

fn quota(quota: &Value) -> Value {
    let nonzero = |resources: &Value| -> Value {
        fields(&amounts(resources))
            .filter(|(_, units)| **units != 0)
            .map(|(name, units)| (name, units.clone()))
            .collect()
    };
    let published =
        QUOTA_AMOUNTS.map(|name| (name, nonzero(&annotation(quota, QUOTA, name).map(parse).unwrap_or_default())));
    let stored = [
        ("used", nonzero(&quota["status"]["used"])),
        ("min", amounts(&quota["spec"]["min"])),
        ("max", amounts(&quota["spec"]["max"])),
    ];
    let present = published.into_iter().chain(stored).filter(|(_, amounts)| *amounts != json!({}));
    present.chain([("labels", or_empty(&quota["metadata"]["labels"]))]).collect()
}

fn pod(owner: &Value, spec: &Value) -> Value {
    let mut annotations = or_empty(&owner["metadata"]["annotations"]);
    if let Some(extended) = annotation(owner, NODE, "extended-resource-spec").map(parse) {
        annotations[format!("{NODE}extended-resource-spec")] =
            map_values(&extended["containers"], |sides| map_values(sides, amounts));
    }
    let containers = items(&spec["initContainers"]).chain(items(&spec["containers"])).map(|container| {
        json!({
            "name": container["name"], "env": container["env"],
            "requests": amounts(&container["resources"]["requests"]), "limits": amounts(&container["resources"]["limits"]),
        })
    });
    json!({
        "labels": owner["metadata"]["labels"], "annotations": annotations,
        "containers": containers.collect::<Value>(), "overhead": amounts(&spec["overhead"]),
        "schedulerName": spec["schedulerName"], "priorityClassName": spec["priorityClassName"],
        "priority": spec["priority"], "preemptionPolicy": spec["preemptionPolicy"],
        "affinity": spec["affinity"], "nodeSelector": spec["nodeSelector"],
        "terminationGracePeriodSeconds": spec["terminationGracePeriodSeconds"],
    })
}

/// `cpu` in millicores, and anything else in its own unit, with any fraction kept.
fn amount(name: &str, quantity: &Value) -> Value {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let Ok(parsed) = text.parse::<Quantity>() else { return quantity.clone() };
    if Quantity::from_units(parsed.units(), parsed.format()) == parsed {
        json!(i128::from(parsed.units()) * if name == "cpu" { 1000 } else { 1 })
    } else if name == "cpu" {
        json!(parsed.millis())
    } else {
        json!(parsed.millis() as f64 / 1000.0)
    }
}

fn amounts(resources: &Value) -> Value {
    fields(resources).map(|(name, quantity)| (name, amount(name, quantity))).collect()
}

fn annotation<'a>(object: &'a Value, prefix: &str, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][format!("{prefix}{name}")].as_str().filter(|text| !text.is_empty())
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("the annotation {text:?} is not JSON: {error}"))
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn or_empty(object: &Value) -> Value {
    map_values(object, Value::clone)
}

fn map_values(object: &Value, change: impl Fn(&Value) -> Value) -> Value {
    fields(object).map(|(name, value)| (name, change(value))).collect()
}

fn by_name(list: &Value, view: impl Fn(&Value) -> Value) -> Value {
    items(list).map(|item| (item["name"].as_str().unwrap_or_default(), view(item))).collect()
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(_) => fields(value)
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        _ => value.clone(),
    }
}
