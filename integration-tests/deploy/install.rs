//! Standing in for the kubelet: a rendered chart is applied, and the binary runs as its Deployment says.

use headroom_harness::{
    Api, ControlPlane, Launch, Request, eventually, eventually_eq, headroom,
    objects::{self, With},
};
use headroom_model::kind;
use serde_json::{Value, json};

pub struct Manifests(pub Vec<Value>);

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Manifests {
    pub fn parse(yaml: &str) -> Self {
        Self(serde_saphyr::from_multiple::<Value>(yaml).unwrap().into_iter().filter(Value::is_object).collect())
    }

    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn one<'a>(&'a self, kind: &'a str) -> &'a Value {
        self.all(kind).next().unwrap_or_else(|| panic!("there is no {kind}"))
    }

    pub fn pod(&self) -> &Value {
        &self.one("Deployment")["spec"]["template"]
    }

    fn namespace(&self) -> &str {
        self.one("Deployment")["metadata"]["namespace"].as_str().unwrap()
    }

    fn token(&self, plane: &ControlPlane) -> String {
        plane.token(self.namespace(), self.pod()["spec"]["serviceAccountName"].as_str().unwrap())
    }

    /// The API as the ServiceAccount sees it.
    pub fn account(&self, plane: &ControlPlane) -> Api {
        Api::new(plane.url(), plane.ca_pem(), &self.token(plane))
    }

    /// Applies everything, with the webhooks on loopback.
    pub fn install(&self, plane: &ControlPlane) -> Launch {
        let launch = headroom!(plane);
        let objects: Vec<_> = self.0.iter().map(|object| on_loopback(object.clone(), launch.webhook_port)).collect();
        let list =
            plane.write("chart.json", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        plane.kubectl(&["apply", "--filename", list.to_str().unwrap()]);
        self.as_pod(plane, launch)
    }

    /// The result differs from the pod only in where it listens and in having a certificate directory of its own.
    pub fn as_pod(&self, plane: &ControlPlane, launch: Launch) -> Launch {
        let mut launch = launch.gate("WebhookFramework", true).leader_election();
        let account = self.account(plane);
        eventually("the roles are in force", || account.try_list("Node"));

        let container = &self.pod()["spec"]["containers"][0];
        launch = launch.env("WEBHOOK_CERT_WRITER", "secret");
        for variable in items(&container["env"]).filter(|variable| variable["name"] != "WEBHOOK_PORT") {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.namespace") => self.namespace(),
                _ => variable["value"].as_str().unwrap(),
            };
            launch = launch.env(variable["name"].as_str().unwrap(), value);
        }
        let kubeconfig = plane.kubeconfig_for(plane.url(), &self.token(plane));
        launch.args(items(&container["args"]).map(|arg| arg.as_str().unwrap())).kubeconfig(kubeconfig)
    }

    /// The path of a probe, as the kubelet asks for it.
    pub fn probe(&self, probe: &str) -> String {
        let path = self.pod()["spec"]["containers"][0][probe]["httpGet"]["path"].as_str().unwrap();
        format!("/{}", path.trim_start_matches('/'))
    }
}

fn on_loopback(mut object: Value, port: u16) -> Value {
    for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        let url = format!("https://127.0.0.1:{port}{}", webhook["clientConfig"]["service"]["path"].as_str().unwrap());
        webhook["clientConfig"] = webhook["clientConfig"].take().with(json!({"service": null, "url": url}));
    }
    object
}

pub fn forbidden(plane: &ControlPlane) -> Vec<String> {
    plane.requests().iter().filter(|request| request.code == 403).map(Request::to_string).collect()
}

/// A node with a NUMA topology, a pool, a quota in use, and a profile.
pub fn populate(plane: &ControlPlane) {
    plane.create(&objects::slo_config(json!({"colocation-config": {"enable": true}})));
    plane.create(&objects::node("n1", "100", "100Gi"));
    plane.apply(&objects::report("n1", "10", "10Gi"));
    let amount = |name, size| json!({"name": name, "capacity": size, "allocatable": size, "available": size});
    let zone =
        json!({"name": "node-0", "type": "Node", "resources": [amount("cpu", "100"), amount("memory", "100Gi")]});
    plane.create(
        &objects::object(kind::TOPOLOGY, "", "n1").with(json!({"topologyPolicies": ["None"], "zones": [zone]})),
    );
    plane.create(&objects::quota("team", "team", objects::amounts("1", "1Gi"), objects::amounts("8", "8Gi")));
    plane.create(&objects::pod("team", "web", "n1", objects::amounts("2", "1Gi")));
    let pool = json!({"spec": {"quotaName": "pool", "nodeSelector": {}}});
    plane.create(&objects::object(kind::QUOTA_PROFILE, "team", "pool").with(pool));
    let profile = json!({"spec": {"selector": {"matchLabels": {"batch": "yes"}}, "labels": {"profiled": "yes"}}});
    plane.create(&objects::object(kind::COLOCATION_PROFILE, "", "batch").with(profile));
}

/// Waits for each controller's work on what [`populate`] made, and for a review.
pub fn assert_working(plane: &ControlPlane) {
    eventually("n1 lends", || plane.get("Node/n1")["status"]["allocatable"].get("kubernetes.io/batch-cpu").is_some());
    eventually("its zone lends", || plane.get("NodeResourceTopology/n1").to_string().contains("batch-cpu"));
    eventually("n1 has a NodeSLO", || plane.find("NodeSLO/n1"));
    eventually("n1 is told how to report", || plane.get("NodeMetric/n1")["spec"].is_object());
    eventually("the pool has a quota", || plane.find("ElasticQuota/team/pool"));
    eventually_eq("the quota is in use", "2", || plane.get("ElasticQuota/team/team")["status"]["used"]["cpu"].clone());
    let pod = objects::pod("team", "job", "", Value::Null).label("batch", "yes");
    eventually("a pod gets its profile", || {
        plane.dry_run(&pod).is_ok_and(|pod| pod["metadata"]["labels"]["profiled"] == "yes")
    });
}
