//! Nodes, and the reports, Devices and topologies that are named after them.

use headroom_harness::objects::{self, With, stamp};
use headroom_model::{kind, names};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::pod::Size;
use super::{CREATED, Draw, Fleet, address, hex, pick};

pub const RACKS: usize = 200;
const IMAGES: usize = 40;
/// More than the kubelet reserves, so that a change in it changes what is lent by just as much.
const SYSTEM: Size = Size { millicores: 2000, mebibytes: 6144 };

/// What a report says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Usual,
    /// Each pod is off by up to 2%, differently for each number. That is too little to be written.
    Noisy(usize),
    /// The system uses [`Fleet::surge_millicores`] more.
    Surge,
}

pub fn node_name(node: usize) -> String {
    format!("node-{node:05}")
}

pub fn has_topology(node: usize) -> bool {
    node % 10 == 3
}

fn usage(size: Size) -> Value {
    json!({"resources": {"cpu": format!("{}m", size.millicores), "memory": (size.mebibytes << 20).to_string()}})
}

fn percent(size: Size, cpu: usize, memory: usize) -> Size {
    Size { millicores: size.millicores * cpu / 100, mebibytes: size.mebibytes * memory / 100 }
}

fn history(size: Size) -> Value {
    let shares = [("avg", 90), ("p50", 92), ("p90", 110), ("p95", 115), ("p99", 125)];
    let usages: Value = shares.into_iter().map(|(name, share)| (name, usage(percent(size, share, share)))).collect();
    json!(["5m0s", "10m0s", "30m0s"].map(|duration| json!({"duration": duration, "usage": usages})))
}

impl Fleet {
    fn cores(&self, node: usize) -> usize {
        pick(&mut self.rng(Draw::Node, node), &[64, 96, 128]) * self.pods_per_node.div_ceil(30)
    }

    /// A tenth of the node, which is well over the write threshold.
    pub fn surge_millicores(&self, node: usize) -> usize {
        self.cores(node) * 100
    }

    pub fn node(&self, node: usize, heartbeat: Timestamp) -> Value {
        let (name, cores, rng) = (node_name(node), self.cores(node), &mut self.rng(Draw::Node, node));
        let size = |cores: usize, gibibytes: usize| {
            let memory = format!("{gibibytes}Gi");
            json!({"cpu": cores.to_string(), "memory": memory, "pods": "256", "ephemeral-storage": "900Gi", "hugepages-2Mi": "0"})
        };
        let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|condition| {
            json!({
                "type": condition, "status": if condition == "Ready" { "True" } else { "False" },
                "reason": format!("Kubelet{condition}Checked"), "message": format!("the kubelet checked {condition}"),
                "lastHeartbeatTime": stamp(heartbeat), "lastTransitionTime": CREATED,
            })
        });
        let images = (0..IMAGES).map(|_| {
            let image = format!("registry.example.com/team-{}/service-{}", rng.u8(..50), rng.u16(..1000));
            let names = [format!("{image}@sha256:{}", hex(rng, 64)), format!("{image}:{}", hex(rng, 10))];
            json!({"names": names, "sizeBytes": rng.u32(10_000_000..900_000_000)})
        });
        let images: Value = images.collect();
        objects::object(kind::NODE, "", &name).with(json!({
            "metadata": {
                "labels": {
                    "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                    "node.kubernetes.io/instance-type": format!("general-{cores}"),
                    "topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": format!("north-{}", node % 3),
                    "pool": pick(rng, &["general", "general", "compute", "memory"]), "rack": format!("r{}", node % RACKS),
                },
                "annotations": {"node.alpha.kubernetes.io/ttl": "0", "csi.example.com/node-id": hex(rng, 32)},
            },
            "spec": {"providerID": format!("example://north/{name}")},
            "status": {
                "capacity": size(cores, cores * 4), "allocatable": size(cores - 1, cores * 4 - 4),
                "conditions": conditions, "images": images,
                "addresses": [{"type": "InternalIP", "address": address(172, node)}, {"type": "Hostname", "address": name}],
                "nodeInfo": {
                    "machineID": hex(rng, 32), "systemUUID": super::uid(rng), "bootID": super::uid(rng),
                    "kernelVersion": "6.8.0", "osImage": "Linux", "operatingSystem": "linux", "architecture": "amd64",
                    "containerRuntimeVersion": "containerd://2.0.0", "kubeletVersion": "v1.34.0", "kubeProxyVersion": "",
                },
            },
        }))
    }

    pub fn report(&self, node: usize, reading: Reading, now: Timestamp) -> Value {
        let surge = if reading == Reading::Surge { self.surge_millicores(node) } else { 0 };
        let system = Size { millicores: SYSTEM.millicores + surge, ..SYSTEM };
        let mut total = system;
        let pods = (node * self.pods_per_node..(node + 1) * self.pods_per_node).map(|pod| {
            let (workload, rng) = (self.workload_of(pod), &mut self.rng(Draw::Usage, pod));
            let mut used = percent(workload.size, rng.usize(20..60), rng.usize(30..70));
            if let Reading::Noisy(round) = reading {
                let noise = &mut fastrand::Rng::with_seed(rng.u64(..) ^ round as u64);
                used = percent(used, noise.usize(98..=102), noise.usize(98..=102));
            }
            total =
                Size { millicores: total.millicores + used.millicores, mebibytes: total.mebibytes + used.mebibytes };
            json!({
                "name": self.identity(pod, &workload).name, "namespace": workload.namespace,
                "priority": workload.class, "qos": workload.qos, "podUsage": usage(used),
            })
        });
        let pods: Value = pods.collect();
        let reclaimable = Size { millicores: self.cores(node) * 80, mebibytes: self.cores(node) * 256 };
        objects::object(kind::NODE_METRIC, "", &node_name(node)).with(json!({
            "spec": {},
            "status": {
                "updateTime": stamp(now), "podsMetric": pods, "prodReclaimableMetric": {"resource": usage(reclaimable)},
                "nodeMetric": {
                    "nodeUsage": usage(total), "aggregatedNodeUsages": history(total),
                    "systemUsage": usage(system), "aggregatedSystemUsages": history(system),
                },
            },
        }))
    }

    /// One node in twenty has eight GPUs.
    pub(super) fn device(&self, node: usize) -> Option<Value> {
        let gpu = |minor: usize| {
            json!({
                "type": "gpu", "id": format!("GPU-{node}-{minor}"), "minor": minor, "health": true,
                "resources": {names::GPU_CORE: "100", names::GPU_MEMORY_RATIO: "100", names::GPU_MEMORY: "80Gi"},
            })
        };
        (node % 20 == 3).then(|| {
            let device =
                objects::object(kind::DEVICE, "", &node_name(node)).label("node.koordinator.sh/gpu-model", "H100");
            device.with(json!({"spec": {"devices": (0..8).map(gpu).collect::<Value>()}}))
        })
    }

    pub(super) fn topology(&self, node: usize) -> Option<Value> {
        let cores = self.cores(node);
        let resources = [("cpu", (cores / 2).to_string()), ("memory", format!("{}Gi", cores * 2))].map(
            |(name, amount)| json!({"name": name, "capacity": amount, "allocatable": amount, "available": amount}),
        );
        let zones = ["node-0", "node-1"].map(|name| json!({"name": name, "type": "Node", "resources": resources}));
        let topology = objects::object(kind::TOPOLOGY, "", &node_name(node));
        has_topology(node).then(|| topology.with(json!({"topologyPolicies": ["None"], "zones": zones})))
    }
}
