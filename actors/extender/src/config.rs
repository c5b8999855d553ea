//! The KubeSchedulerConfiguration that makes the stock scheduler call the extender.

use std::net::SocketAddr;

use headroom_model::{names, views::placement::SCHEDULER_NAME};
use serde_json::{Value, json};

/// Not `koord-scheduler`: that Lease tells Headroom that koord-scheduler writes the quotas' status.
const LEASE: &str = "headroom-scheduler";

/// kube-scheduler's default score weights.
const STOCK_WEIGHTS: [(&str, u32); 8] = [
    ("TaintToleration", 3),
    ("NodeAffinity", 2),
    ("PodTopologySpread", 2),
    ("InterPodAffinity", 2),
    ("DynamicResources", 2),
    ("NodeResourcesFit", 1),
    ("NodeResourcesBalancedAllocation", 1),
    ("ImageLocality", 1),
];
/// The scheduler multiplies an extender's score by ten, expecting 0 to 10. We send 0 to 100 to keep the resolution, and
/// scale the other weights to match.
const WEIGHT_SCALE: u32 = 10;

pub fn scheduler_config(extender: SocketAddr, lease_namespace: &str) -> Value {
    let weights = STOCK_WEIGHTS.map(|(name, weight)| json!({"name": name, "weight": weight * WEIGHT_SCALE}));
    let resources = [names::CPU, names::MEMORY, names::BATCH_CPU, names::BATCH_MEMORY];
    let resources = resources.map(|name| json!({"name": name, "weight": 1}));
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": true, "resourceName": LEASE, "resourceNamespace": lease_namespace},
        // The scheduler sends every feasible node, and our filter stops once enough have passed.
        "percentageOfNodesToScore": 100,
        "profiles": [{
            "schedulerName": SCHEDULER_NAME,
            // Under `score`, a plugin that scores only in later versions would keep earlier ones from starting.
            "plugins": {"multiPoint": {"enabled": weights}},
            "pluginConfig": [
                {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "LeastAllocated", "resources": resources}}},
            ],
        }],
        "extenders": [{
            "urlPrefix": format!("http://{extender}"),
            "filterVerb": "filter", "prioritizeVerb": "prioritize", "preemptVerb": "preempt", "bindVerb": "bind",
            // kube-scheduler applies `ignorable` to bind only from 1.30 on.
            "weight": 1, "nodeCacheCapable": true, "ignorable": true, "httpTimeout": "2s",
        }],
    })
}
