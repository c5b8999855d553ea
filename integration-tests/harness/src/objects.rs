//! Small objects for tests. Adjust any of them through [`With`].

use headroom_model::{Kind, kind};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::NAMESPACE;

pub const SLO_CONFIG: &str = "ConfigMap/koordinator-system/slo-controller-config";

pub trait With: Sized {
    /// Applies a merge patch.
    fn with(self, patch: Value) -> Value;

    fn label(self, name: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"labels": {name: value}}}))
    }

    fn annotation(self, name: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {name: value}}}))
    }
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }
}

/// An object with nothing but a name. Cluster-wide kinds ignore `namespace`.
pub fn object(kind: &Kind, namespace: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": kind.namespaced.then_some(namespace)});
    json!({"apiVersion": kind.api_version, "kind": kind.name}).with(json!({"metadata": metadata}))
}

pub fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

/// A time as the API writes it, in whole seconds.
pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub fn namespace(name: &str) -> Value {
    object(kind::NAMESPACE, "", name)
}

pub fn priority_class(name: &str, value: i32) -> Value {
    object(kind::PRIORITY_CLASS, "", name).with(json!({"value": value}))
}

/// A Ready node that can allocate all of its capacity.
pub fn node(name: &str, cpu: &str, memory: &str) -> Value {
    let size = json!({"cpu": cpu, "memory": memory, "pods": "110"});
    object(kind::NODE, "", name).label("kubernetes.io/hostname", name).with(json!({
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }))
}

/// A pod of one container, with limits equal to its requests. It runs on `node`, or is pending if that is empty.
pub fn pod(namespace: &str, name: &str, node: &str, requests: Value) -> Value {
    let resources = json!({}).with(json!({"requests": requests, "limits": requests}));
    let pod = object(kind::POD, namespace, name)
        .with(json!({"spec": {"containers": [{"name": "main", "image": "app", "resources": resources}]}}));
    if node.is_empty() { pod } else { pod.with(json!({"spec": {"nodeName": node}, "status": {"phase": "Running"}})) }
}

/// A NodeMetric, reported now, of a node whose system uses this much and whose pods use nothing.
///
/// Use `apply` for it, as the manager may have created the NodeMetric already.
pub fn report(node: &str, cpu: &str, memory: &str) -> Value {
    let usage = json!({"resources": amounts(cpu, memory)});
    object(kind::NODE_METRIC, "", node).with(json!({
        "status": {"updateTime": stamp(Timestamp::now()), "nodeMetric": {"nodeUsage": usage, "systemUsage": usage}},
    }))
}

/// An entry for a report's `status.podsMetric`.
pub fn pod_usage(namespace: &str, name: &str, cpu: &str, memory: &str) -> Value {
    json!({"namespace": namespace, "name": name, "podUsage": {"resources": amounts(cpu, memory)}})
}

pub fn quota(namespace: &str, name: &str, min: Value, max: Value) -> Value {
    object(kind::QUOTA, namespace, name).with(json!({"spec": {"min": min, "max": max}}))
}

/// The SLO ConfigMap, from `{"colocation-config": {"enable": true}}`. A string is stored as it is, valid JSON or not.
pub fn slo_config(keys: Value) -> Value {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let data: Value = keys.as_object().into_iter().flatten().map(|(key, value)| (key, text(value))).collect();
    object(kind::CONFIG_MAP, NAMESPACE, "slo-controller-config").with(json!({"data": data}))
}
