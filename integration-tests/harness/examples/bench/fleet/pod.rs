//! Pods, as replicas of workloads.

use headroom_harness::objects::With;
use headroom_model::names;
use serde_json::{Value, json};

use super::{CREATED, Draw, Fleet, address, hex, node_name, pick, uid};

const REPLICAS: usize = 30;
const SIDECAR: Size = Size { millicores: 100, mebibytes: 128 };

#[derive(Clone, Copy)]
pub struct Size {
    pub millicores: usize,
    pub mebibytes: usize,
}

/// What a workload's replicas have in common.
pub struct Workload {
    pub index: usize,
    name: String,
    revision: String,
    pub namespace: String,
    pub class: &'static str,
    priority: u32,
    pub qos: &'static str,
    pub size: Size,
    has_sidecar: bool,
    settings: usize,
    owner_uid: String,
    digest: String,
}

/// What sets a pod apart from the other replicas. Within a workload, each part has the same length.
pub struct Identity {
    pub name: String,
    pub uid: String,
    node: String,
    host_ip: String,
    pod_ip: String,
    sandbox: String,
}

impl Identity {
    pub fn parts(&self) -> [&str; 6] {
        [&self.name, &self.uid, &self.node, &self.host_ip, &self.pod_ip, &self.sandbox]
    }
}

impl Fleet {
    pub fn workload_of(&self, pod: usize) -> Workload {
        let index = self.rng(Draw::Placement, pod).usize(..self.pods().div_ceil(REPLICAS));
        let rng = &mut self.rng(Draw::Workload, index);
        let (class, priority, qos) = match rng.u8(..100) {
            0..75 => ("koord-prod", 9000, "LS"),
            75..80 => ("koord-mid", 7000, "LS"),
            _ => ("koord-batch", 5000, "BE"),
        };
        let millicores = pick(rng, &[250, 500, 1000, 2000]);
        Workload {
            index,
            name: format!(
                "{}-{index}",
                pick(rng, &["checkout", "search-api", "feed", "ledger", "thumbnailer", "ingest"])
            ),
            revision: hex(rng, 10),
            namespace: format!("team-{}", index % self.teams()),
            class,
            priority,
            qos,
            size: Size { millicores, mebibytes: millicores * 1024 / 1000 * pick(rng, &[2, 4]) },
            has_sidecar: rng.u8(..100) < 35,
            settings: rng.usize(2..10),
            owner_uid: uid(rng),
            digest: hex(rng, 64),
        }
    }

    /// Indexes past the fleet's own pods are those that come and go under load.
    pub fn identity(&self, pod: usize, workload: &Workload) -> Identity {
        let rng = &mut self.rng(Draw::Pod, pod);
        let node = if pod < self.pods() { pod / self.pods_per_node } else { pick(rng, &self.busy) };
        Identity {
            name: format!("{}-{}-{pod:07x}", workload.name, workload.revision),
            uid: uid(rng),
            node: node_name(node),
            host_ip: address(172, node),
            pod_ip: address(10, pod),
            sandbox: hex(rng, 63),
        }
    }

    pub fn pod_key(&self, index: usize) -> String {
        let workload = self.workload_of(index);
        format!("{}/{}", workload.namespace, self.identity(index, &workload).name)
    }

    pub fn pod(&self, index: usize) -> Value {
        let workload = self.workload_of(index);
        let identity = self.identity(index, &workload);
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": workload.metadata(&identity), "spec": workload.spec(&identity), "status": workload.status(&identity),
        })
    }
}

impl Workload {
    fn containers(&self) -> impl Iterator<Item = (&'static str, Size)> {
        [("app", self.size)].into_iter().chain(self.has_sidecar.then_some(("proxy", SIDECAR)))
    }

    fn image(&self, container: &str) -> String {
        format!("registry.example.com/{}/{}-{container}:{}", self.namespace, self.name, self.revision)
    }

    fn metadata(&self, identity: &Identity) -> Value {
        let owner = format!("{}-{}", self.name, self.revision);
        json!({
            "name": identity.name, "namespace": self.namespace, "uid": identity.uid, "generateName": format!("{owner}-"),
            "creationTimestamp": CREATED,
            "labels": {
                "app.kubernetes.io/name": self.name, "app.kubernetes.io/part-of": self.namespace,
                "pod-template-hash": self.revision, "tier": &self.class["koord-".len()..], names::QOS_LABEL: self.qos,
            },
            "annotations": {
                "checksum/config": self.digest, "prometheus.io/scrape": "true", "prometheus.io/port": "9090",
                "cni.example.com/pod-ip": identity.pod_ip,
            },
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": self.owner_uid,
                "controller": true, "blockOwnerDeletion": true,
            }],
        })
    }

    fn spec(&self, identity: &Identity) -> Value {
        let tolerate = |state: &str| {
            let key = format!("node.kubernetes.io/{state}");
            json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
        };
        json!({
            "nodeName": identity.node, "schedulerName": "koord-scheduler", "serviceAccountName": self.name,
            "priorityClassName": self.class, "priority": self.priority, "preemptionPolicy": "PreemptLowerPriority",
            "restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "terminationGracePeriodSeconds": 30,
            "containers": self.containers().map(|(name, size)| self.container(name, size)).collect::<Value>(),
            "tolerations": [tolerate("not-ready"), tolerate("unreachable")],
            "volumes": [
                {"name": "config", "configMap": {"name": self.name, "defaultMode": 420}},
                {"name": "api-access", "projected": {"defaultMode": 420, "sources": [
                    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
                    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
                ]}},
            ],
        })
    }

    fn container(&self, name: &str, size: Size) -> Value {
        let amounts = |times: usize| {
            let (cpu, memory) = (size.millicores * times, format!("{}Mi", size.mebibytes * times));
            match self.class {
                "koord-batch" => json!({names::BATCH_CPU: cpu.to_string(), names::BATCH_MEMORY: memory}),
                "koord-mid" => json!({names::MID_CPU: cpu.to_string(), names::MID_MEMORY: memory}),
                _ => json!({"cpu": format!("{cpu}m"), "memory": memory}),
            }
        };
        let container = json!({
            "name": name, "image": self.image(name), "imagePullPolicy": "IfNotPresent",
            "resources": {"requests": amounts(1), "limits": amounts(2)},
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
            "volumeMounts": [
                {"name": "config", "mountPath": "/etc/config", "readOnly": true},
                {"name": "api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true},
            ],
        });
        if name != "app" {
            return container;
        }
        let probe = |path: &str| {
            json!({
                "httpGet": {"path": path, "port": 8080, "scheme": "HTTP"},
                "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3,
            })
        };
        let setting =
            |n| json!({"name": format!("UPSTREAM_{n}"), "value": format!("http://backend-{n}.{}", self.namespace)});
        container.with(json!({
            "args": ["--config=/etc/config/app.yaml", "--log-format=json"],
            "env": (0..self.settings).map(setting).collect::<Value>(),
            "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
            "livenessProbe": probe("/healthz"), "readinessProbe": probe("/readyz"),
        }))
    }

    fn status(&self, identity: &Identity) -> Value {
        let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
        let containers = self.containers().enumerate().map(|(number, (name, _))| {
            json!({
                "name": name, "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": CREATED}},
                "image": self.image(name), "imageID": format!("{}@sha256:{}", self.image(name), self.digest),
                "containerID": format!("containerd://{}{number}", identity.sandbox),
            })
        });
        json!({
            "phase": "Running", "startTime": CREATED,
            "qosClass": if self.class == "koord-prod" { "Burstable" } else { "BestEffort" },
            "hostIP": identity.host_ip, "hostIPs": [{"ip": identity.host_ip}],
            "podIP": identity.pod_ip, "podIPs": [{"ip": identity.pod_ip}],
            "conditions": conditions.map(|name| json!({"type": name, "status": "True", "lastTransitionTime": CREATED})),
            "containerStatuses": containers.collect::<Value>(),
        })
    }
}

/// Adds managedFields of about the shape and size that a server would, for objects that never pass through one.
pub fn with_managed_fields(mut object: Value) -> Value {
    let entry = |manager: &str, parts: &[&str]| {
        let owned: Value = parts.iter().map(|part| (format!("f:{part}"), field_set(&object[*part]))).collect();
        json!({
            "manager": manager, "operation": "Update", "apiVersion": object["apiVersion"], "time": CREATED,
            "fieldsType": "FieldsV1", "fieldsV1": owned,
        })
    };
    let entries = [entry("kube-controller-manager", &["metadata", "spec"]), entry("kubelet", &["status"])];
    object["metadata"]["managedFields"] = json!(entries);
    object
}

fn field_set(value: &Value) -> Value {
    let keyed = |item: &Value| {
        let key = ["name", "type"].into_iter().find(|key| item[*key].is_string())?;
        Some((format!("k:{}", json!({key: item[key]})), field_set(item)))
    };
    match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (format!("f:{name}"), field_set(value))).collect(),
        Value::Array(items) => items.iter().filter_map(keyed).collect(),
        _ => json!({}),
    }
}
