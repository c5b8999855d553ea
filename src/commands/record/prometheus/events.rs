//! Turns the nodes' histories into the watch events of a cluster that runs koordlet.
//!
//! Each node gets one pod, which stands for all its pods above batch priority, and a report at each step.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{Key, Kind, Timestamp, class::Class, kind, names};
use headroom_replay::Batch;
use serde_json::{Value, json};

use super::queries::{Measure, NodeHistory, Nodes};

const NAMESPACE: &str = "prometheus";
/// kube-state-metrics exports a label with `_` for each character that is not a letter or a digit. These get their names
/// back.
const KNOWN_LABELS: [&str; 9] = [
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Cores and bytes.
type Amounts = [f64; 2];

pub struct Events {
    settings: Arc<str>,
    /// Each node's Node, Pod and NodeMetric, as last written. It is empty in a gap.
    objects: BTreeMap<String, [Option<Arc<str>>; 3]>,
    /// Whether each node has ever had a report.
    measured: BTreeMap<String, bool>,
}

impl Events {
    pub fn new(slo_config: &Key) -> Self {
        let data = json!({"metadata": {"annotations": {names::ASSUMED_ANNOTATION: "true"}}, "data": {"colocation-config": r#"{"enable":true}"#}});
        Self {
            settings: object(kind::CONFIG_MAP, slo_config, data),
            objects: BTreeMap::new(),
            measured: BTreeMap::new(),
        }
    }

    /// The changes at one step, or `None` if no node has a usage there. The first batch after that is a snapshot.
    pub fn step(&mut self, time: Timestamp, nodes: &Nodes, step: usize) -> Option<Batch> {
        let current = nodes.iter().filter_map(|(name, node)| Some((name.clone(), objects(name, node, time, step)?)));
        let mut current: BTreeMap<_, _> = current.collect();
        let mut previous = std::mem::take(&mut self.objects);
        current.values().find(|[.., report]| report.is_some())?;

        let is_snapshot = previous.is_empty();
        let mut events = Vec::from_iter(is_snapshot.then(|| ("ADDED", self.settings.clone())));
        for (name, objects) in &mut current {
            *self.measured.entry(name.clone()).or_default() |= objects[2].is_some();
            for (new, old) in objects.iter_mut().zip(previous.remove(name).unwrap_or_default()) {
                match (&*new, old) {
                    // A node that was not scraped makes no report, and its last one grows old.
                    (None, old) => *new = old,
                    (Some(new), None) => events.push(("ADDED", new.clone())),
                    (Some(new), Some(old)) => events.extend((*new != old).then(|| ("MODIFIED", new.clone()))),
                }
            }
        }
        events.extend(previous.into_values().flatten().flatten().map(|object| ("DELETED", object)));
        self.objects = current;
        Some(Batch { time, is_snapshot, events })
    }

    pub fn warn_of_unmeasured_nodes(&self) {
        let unmeasured: Vec<_> = self.measured.iter().filter(|(_, measured)| !**measured).collect();
        if let Some((example, _)) = unmeasured.first() {
            let (count, all) = (unmeasured.len(), self.measured.len());
            tracing::warn!("{count} of {all} nodes have no cAdvisor series, such as {example}, so they lend nothing");
        }
    }
}

/// `None` if the node does not exist at this step.
fn objects(name: &str, node: &NodeHistory, time: Timestamp, step: usize) -> Option<[Option<Arc<str>>; 3]> {
    let get = |measure| node.get(measure, step);
    let or = |given: [Option<f64>; 2], otherwise: Amounts| [0, 1].map(|i| given[i].unwrap_or(otherwise[i]));
    let [cores, bytes] = get(Measure::Capacity);
    let capacity = [cores?, bytes?];
    let allocatable = or(get(Measure::Allocatable), capacity);
    let status = json!({"capacity": resources(capacity), "allocatable": resources(allocatable)});
    let (node_key, pod_key) = (Key::from(name), Key::new(NAMESPACE, &format!("prod-on-{name}")));
    let pod = json!({
        "metadata": {"labels": {names::CLASS_LABEL: Class::Prod.name()}},
        "spec": {"nodeName": name, "containers": [{"resources": {"requests": resources(or(get(Measure::Requests), [0.0; 2]))}}]},
        "status": {"phase": "Running"},
    });

    let pods = [Measure::Prod, Measure::Batch].map(get);
    let is_measured = node.is_scraped(step) && [0, 1].iter().all(|i| pods.iter().any(|class| class[*i].is_some()));
    let report = is_measured.then(|| {
        let [prod, batch] = pods.map(|class| or(class, [0.0; 2]));
        let reserved = |i: usize| capacity[i] - allocatable[i];
        let system = [0, 1].map(|i| get(Measure::Node)[i].map_or(reserved(i), |all| all - prod[i] - batch[i]).max(0.0));
        let usage = |amounts| json!({"resources": resources(amounts)});
        let pod = |name: &str, class: Class, amounts| {
            json!({"namespace": NAMESPACE, "name": name, "priority": class.name(), "podUsage": usage(amounts)})
        };
        let status = json!({
            "updateTime": time,
            "nodeMetric": {"nodeUsage": usage([0, 1].map(|i| system[i] + prod[i] + batch[i])), "systemUsage": usage(system)},
            "podsMetric": [pod(pod_key.name(), Class::Prod, prod), pod(&format!("batch-on-{name}"), Class::Batch, batch)],
        });
        object(kind::NODE_METRIC, &node_key, json!({"status": status}))
    });
    let node = object(kind::NODE, &node_key, json!({"metadata": {"labels": labels(node, step)}, "status": status}));
    Some([Some(node), Some(object(kind::POD, &pod_key, pod)), report])
}

fn labels(node: &NodeHistory, step: usize) -> BTreeMap<&str, &str> {
    let exported = node.labels.iter().filter(|series| series.values[step].is_some()).flat_map(|series| &series.labels);
    let exported = exported.filter_map(|(name, value)| Some((name.strip_prefix("label_")?, value.as_str())));
    let original =
        |name| KNOWN_LABELS.into_iter().find(|known| known.replace(['.', '/', '-'], "_") == name).unwrap_or(name);
    exported.map(|(name, value)| (original(name), value)).collect()
}

fn resources([cores, bytes]: Amounts) -> Value {
    json!({names::CPU: format!("{:.0}m", cores * 1000.0), names::MEMORY: format!("{bytes:.0}")})
}

fn object(kind: &Kind, key: &Key, mut body: Value) -> Arc<str> {
    (body["apiVersion"], body["kind"]) = (kind.api_version.into(), kind.name.into());
    body["metadata"]["name"] = key.name().into();
    if let Some(namespace) = key.namespace() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body.to_string().into()
}
