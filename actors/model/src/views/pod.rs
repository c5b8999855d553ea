//! A pod's requests, class, quota and scheduling state.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::{
    placement::{self, Placement, ScheduledAt},
    pod_group::{GANG_KEYS, Gang},
    pod_usage::PodId,
};
use crate::{
    Bytes, Compute, DecodeError, Key, Kind, Labels, MilliCpu, QuantityError, Resources, Shared, Text, Timestamp, View,
    class::{Class, Qos},
    gates::{Gate, Gates},
    json::{self, is_default, or_default},
    kind, names,
    recordable::retain,
    wire::{self, Meta, ResourceList, Time},
    wire_object,
};

/// Dereferences to its [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub key: Key,
    /// Finds it in its node's report.
    pub id: PodId,
    pub node: Option<Text>,
    pub phase: Phase,
    pub scheduled_at: ScheduledAt,
    /// In seconds since 1970: see [`Pod::created_at`].
    pub created: u32,
    pub terminating: bool,
    /// Kept only while the pod waits for a node.
    pub unbound: Option<Shared<Unbound>>,
    pub template: Shared<Template>,
}

/// The fields that a workload's replicas usually have in common, and that are held once for all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// Its Koordinator priority class: the declared one, or else the one that its QoS implies.
    pub class: Class,
    pub priority: i32,
    /// See [`Spec::counted_requests`].
    pub requests: Resources,
    /// The `cpu` and `memory` in `requests`, and their mid counterparts, which are summed for every report.
    pub own_requests: Compute,
    pub mid_requests: Compute,
    /// What quota counts instead under the gate `ReplaceResourcesTransformer`, if the pod asks for that.
    pub replaced_requests: Option<Resources>,
    /// The quota that its label names.
    pub quota: Option<Text>,
    pub preemptible: bool,
    pub placement: Placement,
    /// The NUMA zones that the scheduler pinned it to, as listed; `None` if it is not pinned.
    pub zones: Option<Shared<Vec<i32>>>,
    pub gang: Option<Shared<Gang>>,
}

impl Deref for Pod {
    type Target = Template;

    fn deref(&self) -> &Template {
        &self.template
    }
}

/// The scheduling state of a pod that is not bound to a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Unbound {
    /// A profile can select a pod until it has a node.
    pub labels: Labels,
    /// The names of its scheduling gates.
    pub gates: Vec<Text>,
    /// Its annotation [`names::WAITING_ANNOTATION`].
    pub reason: Option<Text>,
    /// When the quota's scheduling gate was removed.
    pub ungated: Option<Timestamp>,
    /// Whether a scheduler has tried it and found no node.
    pub is_unschedulable: bool,
}

const UNSCHEDULABLE: &str = "Unschedulable";

impl Pod {
    pub fn qos(&self) -> Option<Qos> {
        self.placement.qos
    }

    pub fn created_at(&self) -> Timestamp {
        Time { seconds: self.created.into() }.timestamp()
    }

    pub fn has_quota_gate(&self) -> bool {
        self.unbound.as_ref().is_some_and(|unbound| unbound.gates.iter().any(|gate| gate.as_str() == names::QUOTA_GATE))
    }

    /// The requests that count against its quota.
    pub fn quota_requests(&self, gates: Gates) -> &Resources {
        let replaced = self.replaced_requests.as_ref().filter(|_| gates.is_on(Gate::ReplaceResourcesTransformer));
        replaced.unwrap_or(&self.requests)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    /// Succeeded or failed.
    Finished,
    Unknown,
}

impl View for Pod {
    const KIND: &'static Kind = kind::POD;
    const FROM_PROTOBUF: Option<wire::FromProtobuf<Wire>> = Some(wire::from_protobuf);
    type Wire = Wire;

    fn project(key: &Key, wire: Wire) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = &wire;
        let text = |text: &str| (!text.is_empty()).then(|| Text::from(text));
        let phase = match status.phase.as_str() {
            "" | "Pending" => Phase::Pending,
            "Running" => Phase::Running,
            "Succeeded" | "Failed" => Phase::Finished,
            _ => Phase::Unknown,
        };
        let qos = metadata.label(names::QOS_LABEL).and_then(Qos::from_name);
        let best_effort =
            if status.qos_class.is_empty() { spec.is_best_effort()? } else { status.qos_class == "BestEffort" };
        let waiting = phase == Phase::Pending && spec.node_name.is_empty();
        let replacements = metadata.annotation(names::REPLACE_RESOURCES_ANNOTATION);
        let declared = Class::declared(metadata.label(names::CLASS_LABEL), spec.priority);
        let (class, requests) = (declared.unwrap_or(Class::implied(qos, best_effort)), spec.counted_requests("")?);
        Ok(Self {
            key: key.clone(),
            id: PodId::of(key.as_str()),
            node: text(&spec.node_name),
            phase,
            scheduled_at: ScheduledAt::of(&wire),
            created: metadata.creation_timestamp.map_or(0, Time::compact),
            terminating: metadata.deletion_timestamp.is_some(),
            template: Shared::new(Template {
                class,
                priority: spec.priority.unwrap_or(0),
                placement: Placement::new(&wire, class, qos, &requests)?,
                own_requests: Compute::from(&requests),
                mid_requests: Compute {
                    cpu: MilliCpu(requests.amount(names::MID_CPU)),
                    memory: Bytes(requests.amount(names::MID_MEMORY)),
                },
                requests,
                replaced_requests: replacements.map(|pairs| spec.counted_requests(pairs)).transpose()?,
                quota: metadata.label(names::QUOTA_NAME_LABEL).and_then(text),
                preemptible: metadata.label(names::PREEMPTIBLE_LABEL) != Some("false"),
                zones: metadata.annotation(names::RESOURCE_STATUS_ANNOTATION).and_then(pinned_zones).map(Shared::new),
                gang: Gang::of(key, metadata).map(Shared::new),
            }),
            unbound: waiting.then(|| {
                Shared::new(Unbound {
                    labels: metadata.labels.iter().collect(),
                    gates: spec.scheduling_gates.iter().map(|gate| gate.name.as_str().into()).collect(),
                    reason: metadata.annotation(names::WAITING_ANNOTATION).and_then(text),
                    ungated: metadata.annotation(names::UNGATED_ANNOTATION).map(|text| Time::parse(text).timestamp()),
                    is_unschedulable: status.conditions.iter().any(|condition| condition.reason == UNSCHEDULABLE),
                })
            }),
        })
    }

    fn redact(pod: &mut serde_json::Value) {
        use names::*;
        let labels = [QOS_LABEL, CLASS_LABEL, PRIORITY_LABEL, QUOTA_NAME_LABEL, PREEMPTIBLE_LABEL];
        let annotations =
            [RESOURCE_STATUS_ANNOTATION, REPLACE_RESOURCES_ANNOTATION, WAITING_ANNOTATION, UNGATED_ANNOTATION];
        let (labels, annotations) =
            ([&labels[..], &placement::LABELS].concat(), [&annotations[..], &placement::ANNOTATIONS].concat());
        if let Some(conditions) = pod.pointer_mut("/status/conditions").and_then(serde_json::Value::as_array_mut) {
            conditions.retain(|condition| condition["type"] == placement::POD_SCHEDULED);
        }
        // A profile can select a pod by any label until it has a node.
        let is_waiting = pod["spec"]["nodeName"].is_null();
        retain(&mut pod["metadata"], "labels", |name| {
            is_waiting || labels.contains(&name) || GANG_KEYS.contains(&name)
        });
        retain(&mut pod["metadata"], "annotations", |name| annotations.contains(&name) || GANG_KEYS.contains(&name));
    }
}

/// An annotation that does not parse pins nothing.
fn pinned_zones(annotation: &str) -> Option<Vec<i32>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ResourceStatus {
        numa_node_resources: Vec<Zone>,
    }
    #[derive(Deserialize)]
    struct Zone {
        #[serde(default)]
        node: i32,
    }
    let zones = json::from_str::<ResourceStatus>(annotation).ok()?.numa_node_resources;
    (!zones.is_empty()).then(|| zones.iter().map(|zone| zone.node).collect())
}

/// The fields of a Pod that Headroom decodes, from protobuf or JSON.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    #[prost(message, required, tag = "1")]
    pub metadata: Meta,
    #[prost(message, required, tag = "2")]
    pub spec: Spec,
    #[prost(message, required, tag = "3")]
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

wire_object!(Wire);

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
    #[prost(string, tag = "10")]
    #[serde(skip_serializing_if = "is_default")]
    pub node_name: String,
    #[prost(string, tag = "19")]
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler_name: String,
    #[prost(message, repeated, tag = "20")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub init_containers: Vec<Container>,
    #[prost(int32, optional, tag = "25")]
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    #[prost(btree_map = "string, message", tag = "32")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub overhead: ResourceList,
    #[prost(message, repeated, tag = "38")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub scheduling_gates: Vec<SchedulingGate>,
    #[prost(message, required, tag = "40")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub resources: Requirements,
}

impl Spec {
    /// The pod's effective requests: the larger of its containers' sum and its largest init container, each with the
    /// sidecars that run beside it. Pod-level requests override that, and the overhead is added.
    pub fn requests(&self) -> Result<Resources, QuantityError> {
        self.total(|requirements| &requirements.requests, wire::resources, wire::resources(&self.overhead)?)
    }

    /// The limits, summed as the requests are, with deprecated resource names replaced.
    /// Overhead adds only to a limit that is set.
    pub fn limits(&self) -> Result<Resources, QuantityError> {
        let read = |list: &ResourceList| wire::resources(list).map(Resources::with_current_names);
        let (mut limits, mut overhead) =
            (self.total(|it| &it.limits, read, Resources::default())?, read(&self.overhead)?);
        overhead.retain(|name, _| limits.amount(name) != 0);
        limits.add(&overhead);
        Ok(limits)
    }

    /// The requests as koord-scheduler counts them: deprecated resource names are replaced, and then `replacements`
    /// applies. In that comma-separated list, `from:to` renames a resource and `name:` drops it. Drops apply first, and
    /// an entry of any other form is skipped.
    pub fn counted_requests(&self, replacements: &str) -> Result<Resources, QuantityError> {
        let pairs = replacements.split(',').filter_map(|pair| pair.split_once(':')).filter(|(_, to)| !to.contains(':'));
        let mut pairs: Vec<_> = pairs.map(|(from, to)| (from.trim(), to.trim())).collect();
        pairs.sort_by_key(|(_, to)| !to.is_empty());
        let read = |list: &ResourceList| {
            let mut amounts = wire::resources(list)?.with_current_names();
            for (from, to) in &pairs {
                amounts.rename(from, to);
                amounts.retain(|name, _| !name.is_empty());
            }
            Ok(amounts)
        };
        self.total(|requirements| &requirements.requests, read, read(&self.overhead)?)
    }

    fn total(
        &self,
        side: fn(&Requirements) -> &ResourceList,
        read: impl Fn(&ResourceList) -> Result<Resources, QuantityError>,
        overhead: Resources,
    ) -> Result<Resources, QuantityError> {
        let (mut running, mut init_peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut step = read(side(&container.resources))?;
            step.add(&running);
            init_peak.raise_to(&step);
            if container.restart_policy == "Always" {
                running = step;
            }
        }
        for container in &self.containers {
            running.add(&read(side(&container.resources))?);
        }
        running.raise_to(&init_peak);

        let mut stated = wire::resources(side(&self.resources))?;
        stated.retain(|name, _| name == names::CPU || name == names::MEMORY || name.starts_with(names::HUGE_PAGES));
        running.combine(&stated, |_, stated| stated);
        running.add(&overhead);
        Ok(running)
    }

    /// Whether Kubernetes would class it BestEffort: no CPU or memory is requested or limited anywhere.
    pub fn is_best_effort(&self) -> Result<bool, QuantityError> {
        let containers = self.containers.iter().chain(&self.init_containers).map(|container| &container.resources);
        for list in containers.chain([&self.resources]).flat_map(|sides| [&sides.requests, &sides.limits]) {
            let amounts = wire::resources(list)?;
            if amounts.amount(names::CPU) > 0 || amounts.amount(names::MEMORY) > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[prost(message, required, tag = "8")]
    #[serde(deserialize_with = "or_default")]
    pub resources: Requirements,
    #[prost(string, tag = "24")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub restart_policy: String,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirements {
    #[prost(btree_map = "string, message", tag = "1")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub limits: ResourceList,
    #[prost(btree_map = "string, message", tag = "2")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub requests: ResourceList,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[prost(string, tag = "1")]
    pub phase: String,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    #[prost(string, tag = "9")]
    #[serde(skip_serializing_if = "is_default")]
    pub qos_class: String,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub r#type: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(message, optional, tag = "4")]
    #[serde(skip_serializing_if = "is_default")]
    pub last_transition_time: Option<Time>,
    #[prost(string, tag = "5")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub reason: String,
    /// Free text, so a recording leaves it out.
    #[prost(string, tag = "6")]
    #[serde(deserialize_with = "or_default", skip_serializing)]
    pub message: String,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Encoding, decode};

    fn pod(labels: Value, spec: Value) -> Pod {
        let object = json!({"metadata": {"name": "p", "namespace": "n", "labels": labels}, "spec": spec});
        decode(Encoding::Json, object.to_string().as_bytes()).unwrap().1
    }

    fn asking(cpu: u32) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn a_sidecar_adds_to_the_later_init_containers_and_to_the_running_pod() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 2}}});
        let cpu = |init: Value| {
            pod(json!({}), json!({"initContainers": init, "containers": [asking(1), asking(2)]})).requests.amount("cpu")
        };
        assert_eq!(cpu(json!([sidecar])), 5000);
        assert_eq!(cpu(json!([asking(6), sidecar])), 6000);
        assert_eq!(cpu(json!([sidecar, asking(6)])), 8000);
    }

    #[test]
    fn pod_level_requests_replace_the_containers_and_overhead_comes_on_top() {
        let spec =
            json!({"containers": [asking(1)], "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": "250m"}});
        assert_eq!(pod(json!({}), spec).requests.amount("cpu"), 4250);
    }

    #[test]
    fn a_deprecated_name_counts_as_the_current_one_in_each_container() {
        let asking = |name: &str| json!({"resources": {"requests": {name: 500}}});
        let containers = ["koordinator.sh/batch-cpu", names::BATCH_CPU, "kubernetes.io/gpu-core"].map(asking);
        let expected = [(names::BATCH_CPU, 1000), (names::GPU_CORE, 500)].into_iter().collect();
        assert_eq!(pod(json!({}), json!({"containers": containers})).requests, expected);
    }

    #[test]
    fn class_comes_from_the_label_then_the_priority_then_the_qos() {
        let mid = json!({"priority": 7500, "containers": [asking(1)]});
        assert_eq!(pod(json!({names::CLASS_LABEL: "koord-free"}), mid.clone()).class, Class::Free);
        assert_eq!(pod(json!({}), mid.clone()).class, Class::Mid);
        assert_eq!(pod(json!({names::CLASS_LABEL: "other"}), mid).class, Class::Prod);
        assert_eq!(pod(json!({names::QOS_LABEL: "BE"}), json!({"containers": [asking(1)]})).class, Class::Batch);
        assert_eq!(pod(json!({}), json!({"containers": [{}]})).class, Class::Batch);
    }
}
