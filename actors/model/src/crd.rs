//! CustomResourceDefinitions for a cluster that doesn't have Koordinator's own.
//!
//! They keep every field, since other components store more in these objects than Headroom reads. They spell out only
//! what changes the server's behaviour: the status subresource, and the defaults that it fills in.

use serde_json::{Value, json};

use crate::kind::{self, Kind};

pub const KINDS: [&Kind; 8] = [
    kind::NODE_METRIC,
    kind::NODE_SLO,
    kind::DEVICE,
    kind::RESERVATION,
    kind::TOPOLOGY,
    kind::QUOTA,
    kind::QUOTA_PROFILE,
    kind::COLOCATION_PROFILE,
];

pub fn has_status_subresource(kind: &Kind) -> bool {
    [kind::NODE_METRIC, kind::NODE_SLO, kind::RESERVATION, kind::COLOCATION_PROFILE].contains(&kind)
}

pub fn definition(kind: &Kind) -> Value {
    let (group, version) = kind.api_version.split_once('/').unwrap_or_default();
    let mut metadata = json!({"name": format!("{}.{group}", kind.plural)});
    if group.ends_with(".k8s.io") {
        // The server refuses a group under k8s.io without this annotation.
        metadata["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, a stand-in for the upstream CRD"});
    }
    let mut served =
        json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema(kind)}});
    if has_status_subresource(kind) {
        served["subresources"] = json!({"status": {}});
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": {
            "group": group,
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.to_lowercase()},
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "versions": [served],
        },
    })
}

fn schema(kind: &Kind) -> Value {
    let spec = if kind == kind::NODE_SLO {
        let share = |percent: u8| json!({"x-kubernetes-int-or-string": true, "default": percent});
        let network = open(json!({
            "ingressRequest": share(0), "ingressLimit": share(100), "egressRequest": share(0), "egressLimit": share(100),
        }));
        let class = open(json!({"networkQOS": network}));
        let classes = ["lsrClass", "lsClass", "beClass", "systemClass", "cgroupRoot"].map(|name| (name, class.clone()));
        json!({"resourceQOSStrategy": open(classes.into_iter().collect())})
    } else if kind == kind::DEVICE {
        let device = open(json!({"health": {"type": "boolean", "default": false}}));
        json!({"devices": {"type": "array", "items": device}})
    } else if kind == kind::RESERVATION {
        json!({"allocateOnce": {"type": "boolean", "default": true}, "ttl": {"type": "string", "default": "24h"}})
    } else {
        return open(json!({}));
    };
    open(json!({"spec": open(spec)}))
}

/// An object with these properties, and any others.
fn open(properties: Value) -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_outside_kubernetes_itself_has_a_definition() {
        let built_in = ["", "coordination.k8s.io", "scheduling.k8s.io", "admissionregistration.k8s.io"];
        let custom: Vec<_> = kind::ALL.iter().copied().filter(|kind| !built_in.contains(&kind.group())).collect();
        // Gangs work without PodGroups, whose CRD comes with whatever creates them.
        assert_eq!(Vec::from_iter(custom.into_iter().filter(|kind| *kind != kind::POD_GROUP)), KINDS);
    }
}
