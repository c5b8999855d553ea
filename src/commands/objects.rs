//! Kinds and views that only the commands read.

use headroom_model::{DecodeError, Key, Kind, View, kind, wire::Meta, wire_object};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const fn namespaced(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { name, api_version, plural, namespaced: true }
}

pub const LIMIT_RANGE: &Kind = &namespaced("v1", "LimitRange", "limitranges");
pub const RESOURCE_QUOTA: &Kind = &namespaced("v1", "ResourceQuota", "resourcequotas");

/// A pod, and the kinds that have a pod template.
pub const WORKLOADS: [&Kind; 11] = [
    kind::POD,
    &namespaced("apps/v1", "Deployment", "deployments"),
    &namespaced("apps/v1", "StatefulSet", "statefulsets"),
    &namespaced("apps/v1", "DaemonSet", "daemonsets"),
    &namespaced("batch/v1", "Job", "jobs"),
    &namespaced("batch/v1", "CronJob", "cronjobs"),
    &namespaced("apps/v1", "ReplicaSet", "replicasets"),
    &namespaced("v1", "ReplicationController", "replicationcontrollers"),
    &namespaced("v1", "PodTemplate", "podtemplates"),
    &namespaced("argoproj.io/v1alpha1", "Rollout", "rollouts"),
    &namespaced("apps.kruise.io/v1alpha1", "CloneSet", "clonesets"),
];

/// The pod that a workload's controller would create, or `None` if it has no template with containers.
pub fn pod_of(kind: &Kind, key: &Key, workload: &Value) -> Option<Value> {
    let templates = ["/spec/jobTemplate/spec/template", "/spec/template", "/template"];
    let template = templates.iter().find_map(|path| workload.pointer(path)).unwrap_or(workload);
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let metadata = &template["metadata"];
    template["spec"]["containers"].as_array().filter(|_| [metadata, &metadata["labels"]].into_iter().all(is_map))?;
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    pod["metadata"]["name"] = key.name().into();
    pod["metadata"]["namespace"] = key.namespace().into();
    if kind.name == "Job" {
        for label in ["job-name", "batch.kubernetes.io/job-name"] {
            pod["metadata"]["labels"][label] = key.name().into();
        }
    }
    if kind != kind::POD {
        let owner = json!({"apiVersion": kind.api_version, "kind": kind.name, "name": key.name(), "uid": "", "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
    }
    Some(pod)
}

#[derive(Serialize, Deserialize)]
pub struct WholeWire {
    metadata: Meta,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

wire_object!(WholeWire);

macro_rules! whole_views {
    ($($(#[$doc:meta])* $view:ident: $kind:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, PartialEq)]
        pub struct $view(pub Value);

        impl View for $view {
            const KIND: &'static Kind = $kind;
            const NAME: &'static str = stringify!($view);
            type Wire = WholeWire;

            fn project(_: &Key, wire: WholeWire) -> Result<Self, DecodeError> {
                Ok(Self(serde_json::to_value(wire)?))
            }
        }
    )*};
}

whole_views! {
    LimitRange: LIMIT_RANGE;
    WholePod: kind::POD;
    ResourceQuota: RESOURCE_QUOTA;
    /// For `globalDefault`, which the operator does not need.
    WholePriorityClass: kind::PRIORITY_CLASS;
}
