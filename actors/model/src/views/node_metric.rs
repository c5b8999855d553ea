//! A NodeMetric: how the node's agent should collect, and what it last reported.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Compute, DecodeError, Key, Kind, Quantity, Shared, Timestamp, View,
    class::Class,
    json::{is_default, or_default},
    kind,
    wire::Meta,
    wire_object,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeMetric {
    pub spec: Shared<Value>,
    /// `None` until a report has both a time and a usage.
    pub report: Option<Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub time: Timestamp,
    /// `None` unless it gives both CPU and memory.
    pub node_usage: Option<Compute>,
    pub system_usage: Compute,
    /// What the agent predicts that prod pods will leave of their requests.
    pub prod_reclaimable: Compute,
    pub pods: PodUsages,
    pub host_applications: Box<[Usage]>,
}

/// What one pod or host application used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub class: Option<Class>,
    pub used: Compute,
}

impl Usage {
    /// One that the report gives no class counts as above.
    pub fn is_above_batch(&self) -> bool {
        self.class.is_none_or(|class| class > Class::Batch)
    }
}

/// Usage by pod. Every report replaces all the keys, so they are one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodUsages {
    keys: Box<str>,
    entries: Box<[(Range<usize>, Usage)]>,
}

impl PodUsages {
    /// Takes namespaces and names. Of several entries for one pod, the last one stays.
    pub fn new<'a>(pods: impl DoubleEndedIterator<Item = (&'a str, &'a str, Usage)> + Clone) -> Self {
        let mut keys =
            String::with_capacity(pods.clone().map(|(namespace, name, _)| namespace.len() + 1 + name.len()).sum());
        let entry = |(namespace, name, usage)| {
            let start = keys.len();
            keys.extend(Key::parts(namespace, name));
            (start..keys.len(), usage)
        };
        let mut entries: Vec<_> = pods.rev().map(entry).collect();
        entries.sort_by_key(|(at, _)| &keys[at.clone()]);
        entries.dedup_by_key(|(at, _)| &keys[at.clone()]);
        Self { keys: keys.into(), entries: entries.into() }
    }

    /// In key order, and each key once.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.entries.iter().map(|(at, usage)| (&self.keys[at.clone()], *usage))
    }
}

impl View for NodeMetric {
    const KIND: &'static Kind = kind::NODE_METRIC;
    type Wire = Wire;

    fn project(_: &Key, wire: Wire) -> Result<Self, DecodeError> {
        Ok(Self { spec: Shared::new(wire.spec), report: wire.status.into_report() })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Meta,
    #[serde(skip_serializing_if = "is_default")]
    spec: Value,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    status: Status,
}

wire_object!(Wire);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    update_time: Option<Timestamp>,
    node_metric: Option<NodeUsage>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pods_metric: Vec<Consumer>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    host_application_metric: Vec<Consumer>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    prod_reclaimable_metric: Reclaimable,
}

impl Status {
    fn into_report(self) -> Option<Report> {
        let (time, node) = (self.update_time?, self.node_metric.filter(|usage| !is_default(usage))?);
        let pods = self.pods_metric.iter().map(|pod| (&*pod.namespace, &*pod.name, pod.using(&pod.pod_usage)));
        let Amounts { cpu, memory } = node.node_usage.resources;
        Some(Report {
            time,
            node_usage: cpu.and(memory).map(|_| node.node_usage.compute()),
            system_usage: node.system_usage.compute(),
            prod_reclaimable: self.prod_reclaimable_metric.resource.compute(),
            pods: PodUsages::new(pods),
            host_applications: self.host_application_metric.iter().map(|app| app.using(&app.usage)).collect(),
        })
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeUsage {
    node_usage: Measured,
    system_usage: Measured,
}

/// A pod, which has `podUsage`, or a host application, which has `usage`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Consumer {
    name: String,
    #[serde(skip_serializing_if = "is_default")]
    namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    priority: String,
    #[serde(skip_serializing_if = "is_default")]
    pod_usage: Measured,
    #[serde(skip_serializing_if = "is_default")]
    usage: Measured,
}

impl Consumer {
    fn using(&self, measured: &Measured) -> Usage {
        Usage { class: Class::from_name(&self.priority), used: measured.compute() }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Reclaimable {
    resource: Measured,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Measured {
    #[serde(deserialize_with = "or_default")]
    resources: Amounts,
}

impl Measured {
    /// A negative figure counts as zero: taken as it is, it would lend what the node does not have.
    fn compute(&self) -> Compute {
        let Amounts { cpu, memory } = self.resources;
        Compute::new(cpu.unwrap_or_default(), memory.unwrap_or_default()).max(Compute::default())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Amounts {
    #[serde(skip_serializing_if = "is_default")]
    cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "is_default")]
    memory: Option<Quantity>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MilliCpu;

    #[test]
    fn a_reports_pods_come_in_key_order_and_the_last_entry_for_each_stays() {
        let using = |cpu| Usage { class: None, used: Compute { cpu: MilliCpu(cpu), ..Compute::default() } };
        let listed = [("a", "x", 1), ("a-b", "x", 2), ("", "é", 3), ("a", "x", 4)];
        let pods = PodUsages::new(listed.into_iter().map(|(namespace, name, cpu)| (namespace, name, using(cpu))));
        assert_eq!(Vec::from_iter(pods.iter()), [("a-b/x", using(2)), ("a/x", using(4)), ("é", using(3))]);
    }
}
