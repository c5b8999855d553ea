//! The small, varied cluster that the recordings are captured from.

use headroom_harness::objects::{self, With, amounts, pod_usage, stamp};
use headroom_model::{kind, names, views::quota};
use jiff::Timestamp;
use serde_json::{Value, json};

/// It is in every place where a cluster keeps things that a recording must not.
pub const SECRET: &str = "hunter2";

/// The name, pool, cores and GiB of each node.
const NODES: [(&str, &str, u32, u32); 6] = [
    ("db-1", "database", 32, 256),
    ("gpu-1", "gpu", 96, 768),
    ("spot-1", "spot", 48, 192),
    ("web-1", "web", 64, 256),
    ("web-2", "web", 64, 256),
    ("web-3", "web", 64, 256),
];

/// The namespace (which is also the quota), name, node, and the cores and GiB requested.
const PODS: [(&str, &str, &str, u32, u32); 7] = [
    ("shop", "postgres", "db-1", 16, 128),
    ("shop", "frontend-a", "web-1", 32, 96),
    ("shop", "frontend-b", "web-2", 32, 96),
    ("search", "index-a", "web-3", 24, 128),
    ("search", "index-b", "spot-1", 12, 64),
    ("research", "train", "gpu-1", 48, 384),
    ("research", "sweep", "", 240, 512),
];

fn sized(cores: u32, gibibytes: u32) -> Value {
    amounts(&cores.to_string(), &format!("{gibibytes}Gi"))
}

pub fn objects() -> Vec<Value> {
    let nodes = NODES.map(|(name, pool, cores, gibibytes)| {
        objects::node(name, &cores.to_string(), &format!("{gibibytes}Gi"))
            .label("pool", pool)
            .annotation("note", SECRET)
    });
    let pods =
        PODS.map(|(namespace, name, node, cores, gibibytes)| pod(namespace, name, node, sized(cores, gibibytes)));
    let reports = NODES.map(|(name, ..)| report(name, 30, Timestamp::now()));
    let secret = objects::object(kind::SECRET, "shop", "password").with(json!({"stringData": {"password": SECRET}}));
    [settings(), gpus(), secret].into_iter().chain(quotas()).chain(nodes).chain(pods).chain(reports).collect()
}

fn settings() -> Value {
    let rule = |name: &str, strategy: Value| {
        strategy.with(json!({"name": name, "nodeSelector": {"matchLabels": {"pool": name}}}))
    };
    objects::slo_config(json!({
        "colocation-config": {
            "enable": true,
            "nodeConfigs": [
                rule("database", json!({"enable": false})),
                rule("gpu", json!({"cpuCalculatePolicy": "maxUsageRequest", "memoryCalculatePolicy": "request"})),
                rule("spot", json!({"cpuReclaimThresholdPercent": 90, "memoryReclaimThresholdPercent": 85})),
            ],
        },
        "resource-threshold-config": {"clusterStrategy": {"enable": true}},
        "another-program": SECRET,
    }))
}

fn gpus() -> Value {
    let resources = json!({names::GPU_CORE: "100", names::GPU_MEMORY_RATIO: "100", names::GPU_MEMORY: "80Gi"});
    let gpu = |minor| json!({"type": "gpu", "minor": minor, "health": minor != 3, "resources": resources});
    objects::object(kind::DEVICE, "", "gpu-1").with(json!({"spec": {"devices": ([0, 1, 2, 3].map(gpu))}}))
}

fn quotas() -> [Value; 4] {
    let quota = |name, min, max| objects::quota(name, name, sized(min, min * 4), sized(max, max * 6));
    [
        quota("online", 200, 300).label(quota::IS_PARENT_LABEL, "true"),
        quota("shop", 120, 200).label(quota::PARENT_LABEL, "online"),
        quota("search", 60, 100).label(quota::PARENT_LABEL, "online"),
        quota("research", 100, 300),
    ]
}

pub fn pod(namespace: &str, name: &str, node: &str, requests: Value) -> Value {
    let mut pod = objects::pod(namespace, name, node, requests).label(names::QUOTA_NAME_LABEL, namespace);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": SECRET}]);
    pod["spec"]["containers"][0]["command"] = json!(["serve", SECRET]);
    let applied = pod.to_string();
    pod.annotation("kubectl.kubernetes.io/last-applied-configuration", &applied)
}

/// The node's pods use `percent` of the CPU that they request, and about half of the memory.
pub fn report(node: &str, percent: u32, time: Timestamp) -> Value {
    let (.., cores, gibibytes) = PODS.into_iter().find(|pod| pod.2 == node).unwrap();
    let (millis, used) = (cores * percent * 10, gibibytes * (140 + percent) / 400);
    let usages = PODS.iter().filter(|pod| pod.2 == node);
    let usages =
        usages.map(|(namespace, name, ..)| pod_usage(namespace, name, &format!("{millis}m"), &format!("{used}Gi")));
    objects::report(node, "2", "8Gi").with(json!({"status": {
        "updateTime": stamp(time),
        "nodeMetric": {"nodeUsage": {"resources": amounts(&format!("{}m", millis + 2000), &format!("{}Gi", used + 8))}},
        "podsMetric": usages.collect::<Value>(),
        "prodReclaimableMetric": {"resource": {"resources": sized(cores / 8, gibibytes / 8)}},
    }}))
}
