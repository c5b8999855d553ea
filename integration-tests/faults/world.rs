//! A small cluster, and all that its users and agents have put into it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use headroom_harness::{
    Api, eventually, key_of,
    objects::{self, With},
};
use headroom_model::{Key, Kind, Timestamp, kind, names};
use headroom_runtime::{Clock, cluster::MemoryCluster};
use serde_json::{Value, json};
use tokio::time::Instant;

/// The profile gives every pod this label, with the edition of the settings.
pub const EDITION_LABEL: &str = "edition";
pub const HOUR: Duration = Duration::from_secs(3600);

/// Where objects are kept. They are named as in the harness: `Node/steady`.
pub trait Backend {
    /// Merges `patch` into the object, or creates the object from it.
    fn put(&self, key: &str, patch: &Value);

    fn remove(&self, key: &str);

    fn all(&self, kind: &'static Kind) -> Vec<Value>;
}

impl Backend for Api {
    fn put(&self, key: &str, patch: &Value) {
        // The manager may create or delete it between the two requests.
        eventually(&format!("{key} is stored"), || match self.try_patch(key, patch) {
            Err(error) if error.code == 404 => self.try_create(patch),
            patched => patched,
        });
    }

    fn remove(&self, key: &str) {
        self.delete(key);
    }

    fn all(&self, kind: &'static Kind) -> Vec<Value> {
        self.list(kind.name)
    }
}

fn split(key: &str) -> (&'static Kind, Key) {
    let (kind, key) = key.split_once('/').unwrap();
    (Kind::named(kind).unwrap(), key.into())
}

impl Backend for Arc<MemoryCluster> {
    fn put(&self, key: &str, patch: &Value) {
        let (kind, key) = split(key);
        let object = self.object(kind, key.as_str()).unwrap_or_default().with(patch.clone());
        MemoryCluster::apply(self, kind, key, object);
    }

    fn remove(&self, key: &str) {
        let (kind, key) = split(key);
        self.delete(kind, &key);
    }

    fn all(&self, kind: &'static Kind) -> Vec<Value> {
        self.keys(kind).iter().filter_map(|key| self.object(kind, key.as_str())).collect()
    }
}

pub struct World {
    pub backend: Box<dyn Backend>,
    pub clock: Clock,
    /// Every object as it would be if no manager had ever run.
    pub inputs: BTreeMap<String, Value>,
    /// The nodes that there has been cause to withdraw from since the last verdict.
    pub excused: BTreeSet<String>,
    /// How long after a node is back a decision taken in its absence may still be sent.
    pub lag: Duration,
    /// Each node that was removed, when, and when it came back.
    absences: Vec<(String, Instant, Option<Instant>)>,
    /// The cores that each node's agent reports in use; `None` while it is silent.
    agents: BTreeMap<String, Option<u32>>,
    round: u32,
}

impl World {
    pub fn new(backend: impl Backend + 'static, clock: Clock) -> Self {
        let (inputs, excused, lag, absences, agents) = Default::default();
        Self { backend: Box::new(backend), clock, inputs, excused, lag, absences, agents, round: 0 }
    }

    /// The node `steady` has NUMA zones, and nothing ever happens to it but edits of the settings.
    pub fn open_small(&mut self) {
        self.configure(0);
        self.add_node("steady", 100);
        let zone = |name| {
            let whole = |name, all| json!({"name": name, "capacity": all, "allocatable": all, "available": all});
            json!({"name": name, "type": "Node", "resources": [whole("cpu", "50"), whole("memory", "50Gi")]})
        };
        let zones = json!({"topologyPolicies": ["None"], "zones": [zone("node-0"), zone("node-1")]});
        self.put(objects::object(kind::TOPOLOGY, "", "steady").with(zones));
        self.set_quota("team-a", 50);
        self.add_pod("web", "steady", "team-a");
    }

    pub fn open(&mut self) {
        self.open_small();
        ["busy", "silent", "passing-0"].iter().for_each(|name| self.add_node(name, 100));
        self.set_quota("team-b", 50);
        self.add_pod("job-0", "busy", "team-b");
    }

    /// Creates, changes and deletes objects, so that every controller has to write. `silent` falls silent in odd
    /// rounds, and reports again in even ones.
    pub fn change(&mut self) {
        self.round += 1;
        let round = self.round;
        self.remove_node(&format!("passing-{}", round - 1));
        self.add_node(&format!("passing-{round}"), 100 + round);
        self.remove(&format!("Pod/default/job-{}", round - 1));
        self.add_pod(&format!("job-{round}"), "busy", ["team-b", "team-a"][round as usize % 2]);
        self.set_use("busy", Some(2 + 10 * (round % 2)));
        self.set_use("silent", round.is_multiple_of(2).then_some(2));
        self.set_quota("team-a", 50 + round);
        self.configure(round);
    }

    pub fn put(&mut self, object: Value) {
        self.edit(&key_of(&object), object);
    }

    pub fn edit(&mut self, key: &str, patch: Value) {
        self.backend.put(key, &patch);
        json_patch::merge(self.inputs.entry(key.into()).or_default(), &patch);
    }

    pub fn remove(&mut self, key: &str) {
        self.backend.remove(key);
        self.inputs.remove(key);
    }

    pub fn has(&self, key: &str) -> bool {
        self.inputs.contains_key(key)
    }

    /// Each `edition` changes what nodes lend, every NodeSLO, and the profile.
    pub fn configure(&mut self, edition: u32) {
        self.configure_with(edition, json!({}));
    }

    pub fn configure_with(&mut self, edition: u32, colocation: Value) {
        let silent = json!({
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "silent"}},
            "metricReportIntervalSeconds": 1,
        });
        let usual = json!({
            "enable": true, "updateTimeThresholdSeconds": 1, "cpuReclaimThresholdPercent": 60 + edition,
            "nodeConfigs": [silent],
        });
        let threshold = json!({"clusterStrategy": {"enable": true, "cpuSuppressThresholdPercent": 50 + edition}});
        let keys = json!({"colocation-config": usual.with(colocation), "resource-threshold-config": threshold});
        self.put(objects::slo_config(keys));
        let spec = json!({"labels": {EDITION_LABEL: edition.to_string()}});
        self.put(objects::object(kind::COLOCATION_PROFILE, "", "edition").with(json!({"spec": spec})));
    }

    pub fn add_node(&mut self, name: &str, cores: u32) {
        self.put(objects::node(name, &cores.to_string(), "100Gi"));
        self.set_use(name, Some(2));
        for (_, _, back) in self.absences.iter_mut().filter(|(node, ..)| node == name) {
            back.get_or_insert_with(Instant::now);
        }
    }

    /// Its NodeMetric and NodeSLO are left for the manager to delete.
    pub fn remove_node(&mut self, name: &str) {
        self.absences.push((name.into(), Instant::now(), None));
        self.agents.remove(name);
        self.remove(&format!("Node/{name}"));
        self.inputs.remove(&format!("NodeMetric/{name}"));
    }

    pub fn add_pod(&mut self, name: &str, node: &str, quota: &str) {
        let pod = objects::pod("default", name, node, objects::amounts("2", "2Gi"));
        self.put(pod.label(names::QUOTA_NAME_LABEL, quota));
    }

    pub fn set_quota(&mut self, name: &str, most: u32) {
        let (min, max) = (objects::amounts("1", "1Gi"), objects::amounts(&most.to_string(), "50Gi"));
        self.put(objects::quota("default", name, min, max));
    }

    /// With `None`, the agent has been silent for an hour.
    pub fn set_use(&mut self, node: &str, cores: Option<u32>) {
        if cores.is_none() {
            self.excused.insert(node.into());
        }
        self.agents.insert(node.into(), cores);
        self.report_at(
            node,
            cores.unwrap_or(2),
            self.clock.now() - if cores.is_none() { HOUR } else { Duration::ZERO },
        );
    }

    /// Every agent that is not silent reports.
    pub fn report(&mut self) {
        self.backdate_reports(Duration::ZERO);
    }

    /// As if their last reports had been made this long ago.
    pub fn backdate_reports(&mut self, age: Duration) {
        for (node, cores) in self.agents.clone() {
            cores.into_iter().for_each(|cores| self.report_at(&node, cores, self.clock.now() - age));
        }
    }

    pub fn report_at(&mut self, node: &str, cores: u32, time: Timestamp) {
        let report = objects::report(node, &cores.to_string(), "5Gi");
        self.put(report.with(json!({"status": {"updateTime": objects::stamp(time)}})));
    }

    /// Whether there was cause, at that time, to take from this node or to delete its objects.
    pub fn excuses(&self, name: &str, time: Instant) -> bool {
        let mut absences = self.absences.iter().filter(|(node, ..)| node == name);
        self.excused.contains(name)
            || absences.any(|(_, gone, back)| time >= *gone && back.is_none_or(|back| time < back + self.lag))
    }

    /// From here on, only the nodes that are still silent or gone may lose anything.
    pub fn end_excuses(&mut self) {
        self.excused = self.agents.iter().filter(|(_, cores)| cores.is_none()).map(|(node, _)| node.clone()).collect();
    }
}
