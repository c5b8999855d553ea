//! Headroom as the image in Koordinator's chart. `HEADROOM_TEST_KOORDINATOR_CHART` may name that chart as rendered;
//! otherwise the test uses a description of what the chart grants and passes.

use std::{env, fs};

use headroom_harness::{
    ControlPlane, NAMESPACE, eventually, eventually_eq,
    objects::{self, With},
    webhooks,
};
use serde_json::{Value, json};

use super::{
    deploy,
    install::{Manifests, assert_working, forbidden, populate},
};

const READ: &str = "get list watch";
const FULL: &str = "get list watch create update patch delete";

/// Verbs, group and resources.
type Grant = (&'static str, &'static str, &'static str);

const EVERYWHERE: &[Grant] = &[
    (READ, "", "configmaps namespaces pods nodes"),
    (READ, "scheduling.k8s.io", "priorityclasses"),
    (READ, "config.koordinator.sh", "clustercolocationprofiles"),
    (READ, "scheduling.koordinator.sh", "devices"),
    ("patch", "", "nodes"),
    ("get update patch", "", "nodes/status"),
    (
        "get list watch update patch",
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingwebhookconfigurations",
    ),
    (FULL, "", "secrets"),
    (FULL, "scheduling.sigs.k8s.io", "elasticquotas"),
    (FULL, "quota.koordinator.sh", "elasticquotaprofiles"),
    (FULL, "slo.koordinator.sh", "nodemetrics nodeslos"),
    (FULL, "topology.node.k8s.io", "noderesourcetopologies"),
];
const AT_HOME: &[Grant] =
    &[(FULL, "", "configmaps"), (FULL, "coordination.k8s.io", "leases"), ("create patch", "", "events")];

fn described() -> Manifests {
    let (name, rbac) = ("koord-manager", "rbac.authorization.k8s.io");
    let object = |api_version: &str, kind: &str| {
        let namespace = (!kind.starts_with("Cluster")).then_some(NAMESPACE);
        json!({"apiVersion": api_version, "kind": kind})
            .with(json!({"metadata": {"name": name, "namespace": namespace}}))
    };
    let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
    let mut all = vec![object("v1", "ServiceAccount")];
    for (kind, grants) in [("ClusterRole", EVERYWHERE), ("Role", AT_HOME)] {
        let rule =
            |(verbs, group, of): &Grant| json!({"verbs": words(verbs), "apiGroups": [group], "resources": words(of)});
        all.push(
            object(&format!("{rbac}/v1"), kind).with(json!({"rules": grants.iter().map(rule).collect::<Value>()})),
        );
        all.push(object(&format!("{rbac}/v1"), &format!("{kind}Binding")).with(json!({
            "roleRef": {"apiGroup": rbac, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}],
        })));
    }
    let args = "--enable-leader-election --metrics-addr=:8080 --health-probe-addr=:8000 --logtostderr=true \
        --leader-election-namespace=koordinator-system --v=4 --feature-gates= --sync-period=0 \
        --config-namespace=koordinator-system";
    let probe = json!({"httpGet": {"path": "readyz", "port": 8000}});
    let container = json!({"name": "manager", "image": "headroom", "args": words(args), "readinessProbe": probe});
    let pod =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name, "containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod});
    all.push(object("apps/v1", "Deployment").with(json!({"spec": spec})));
    for mut configuration in webhooks::configurations(0) {
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let (_, path) = webhook["clientConfig"]["url"].as_str().unwrap().rsplit_once('/').unwrap();
            webhook["clientConfig"] = json!({"service": {"path": format!("/{path}")}});
        }
        all.push(configuration);
    }
    Manifests(all)
}

#[test]
fn headroom_does_its_job_in_koordinators_chart_and_a_forbidden_event_is_tried_once() {
    let rendered = env::var_os("HEADROOM_TEST_KOORDINATOR_CHART").map(|path| fs::read_to_string(path).unwrap());
    let chart = rendered.map_or_else(described, |yaml| Manifests::parse(&yaml));
    let plane = ControlPlane::borrow();
    populate(&plane);
    let launch = chart.install(&plane);
    plane.forget_requests();
    let manager = launch.start();
    assert_eq!(manager.health(&chart.probe("readinessProbe")).unwrap().code, 200);
    assert_working(&plane);
    assert_eq!(forbidden(&plane), [""; 0]);

    // An Event about a node belongs in `default`, where the chart grants none.
    let refused = || manager.metrics().sum("headroom_events_total", &[("result", "forbidden")]).unwrap_or(0.0);
    for name in ["bad-1", "bad-2", "bad-3"] {
        let before = refused();
        plane.create(&objects::node(name, "1", "1Gi").annotation("node.koordinator.sh/network-bandwidth", "plenty"));
        eventually("the Event is counted as forbidden", || refused() > before);
        assert!(manager.log().lines().any(|line| line.contains(name) && line.contains("plenty")));
    }
    eventually_eq("the server was asked once", 1, || forbidden(&plane).len());
    assert!(forbidden(&plane)[0].starts_with("create events"));
    assert!(manager.is_ready());
}

#[test]
fn the_values_file_changes_only_the_managers_image_to_this_version() {
    let values = Manifests::parse(&fs::read_to_string(deploy("koordinator-values.yaml")).unwrap());
    assert_eq!(values.0, [json!({"manager": {"image": {"repository": "headroom", "tag": env!("CARGO_PKG_VERSION")}}})]);
}
