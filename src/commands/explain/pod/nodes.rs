//! Which nodes could take a pod, by its requests, its `nodeSelector` and their load.

use std::collections::BTreeMap;

use headroom_extender::Plugins;
use headroom_model::{
    Key, Text,
    views::{Node, Pod},
};
use serde::Serialize;
use serde_json::Value;

use crate::commands::{explain::taken::requested_on, snapshot::Snapshot, words::amount};

const NEAREST: usize = 5;
const PODS: &str = "pods";

/// Each node is counted once, under the first of these that rules it out.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub total: usize,
    /// Cordoned or not ready.
    pub unavailable: usize,
    pub not_selected: usize,
    pub without_room: usize,
    pub too_loaded: usize,
    /// Refused by the scheduler extender for another reason than load.
    pub refused: usize,
    pub fitting: usize,
    /// For each resource, how many of the nodes without room lack it, and how many of those offer none at all.
    pub short_of: BTreeMap<Text, Shortage>,
    pub nearest_misses: Vec<Miss>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shortage {
    pub nodes: usize,
    pub offering_none: usize,
}

#[derive(Serialize)]
pub struct Miss {
    pub node: Key,
    pub reason: String,
    /// The part of the request or of the threshold by which it misses.
    #[serde(skip)]
    distance: f64,
}

impl Fit {
    pub fn of(snapshot: &Snapshot, pod: &Pod, object: &Value) -> Self {
        let (plugins, mut fit) = (Plugins::new(&snapshot.handle, &snapshot.options.slo_config), Self::default());
        let selector = object["spec"]["nodeSelector"].as_object();
        for (name, node) in snapshot.handle.store::<Node>().all() {
            fit.total += 1;
            let count = if node.cordoned || !node.ready {
                &mut fit.unavailable
            } else if selector.into_iter().flatten().any(|(key, value)| node.labels.get(key) != value.as_str()) {
                &mut fit.not_selected
            } else if fit.lacks_room(snapshot, pod, &name, &node) {
                &mut fit.without_room
            } else if let Err(unfit) = plugins.node(&name).filter(pod, &[], snapshot.now()) {
                let distance =
                    unfit.usage.map_or(1.0, |(usage, threshold)| (usage - threshold) as f64 / threshold as f64);
                fit.nearest_misses.push(Miss {
                    node: name,
                    reason: unfit.to_string().replace("node(s) ", ""),
                    distance,
                });
                if unfit.usage.is_some() { &mut fit.too_loaded } else { &mut fit.refused }
            } else {
                &mut fit.fitting
            };
            *count += 1;
        }
        fit.nearest_misses.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        fit.nearest_misses.truncate(NEAREST);
        fit
    }

    pub fn with_room(&self) -> usize {
        self.too_loaded + self.refused + self.fitting
    }

    /// Also notes what the node lacks.
    fn lacks_room(&mut self, snapshot: &Snapshot, pod: &Pod, name: &Key, node: &Node) -> bool {
        let (mut taken, pods) = requested_on(&snapshot.handle, name);
        taken.set(PODS, pods.len() as i64);
        let slot = Text::from(PODS);
        let asked =
            pod.requests.iter().filter(|(_, amount)| *amount > 0).chain(node.allocatable.get(PODS).map(|_| (&slot, 1)));
        let (mut reasons, mut distance) = (Vec::new(), 0.0_f64);
        for (resource, asked) in asked {
            let offered = node.allocatable.amount(resource);
            let free = offered.saturating_sub(taken.amount(resource)).max(0);
            if free < asked {
                let shortage = self.short_of.entry(resource.clone()).or_default();
                shortage.nodes += 1;
                shortage.offering_none += usize::from(offered == 0);
                distance += (asked - free) as f64 / asked as f64;
                let [free, all] = [free, offered].map(|it| amount(resource, Some(it)));
                reasons.push(if offered == 0 {
                    format!("offers no {resource}")
                } else {
                    format!("{free} of {all} {resource} is free")
                });
            }
        }
        self.nearest_misses.extend((!reasons.is_empty()).then(|| Miss {
            node: name.clone(),
            reason: reasons.join(", "),
            distance,
        }));
        !reasons.is_empty()
    }
}
