//! Headroom's own chart.

use std::process::Command;

use headroom_harness::{
    ControlPlane, NAMESPACE, Scheduler, eventually,
    objects::{self, With},
    run,
    tools::tool,
    webhooks::except_gate_removals_by,
};
use headroom_model::{
    gates::{Gate, Gates},
    kind,
};
use serde_json::{Value, json};

use super::{
    deploy,
    install::{Manifests, assert_working, forbidden, items, populate},
};
use crate::{
    extender::scheduler_config,
    ran::{Ran, command},
};

pub const HOME: &str = "headroom-system";

fn helm(verb: &[&str], settings: &[&str]) -> Command {
    let mut helm = Command::new(tool("helm"));
    helm.args(verb).arg(deploy("chart")).args(["--namespace", HOME]);
    helm.args(settings.iter().map(|setting| format!("--set={setting}")));
    helm
}

fn render(settings: &[&str]) -> Manifests {
    run(&mut helm(&["lint", "--strict"], settings));
    Manifests::parse(&run(&mut helm(&["template", "headroom", "--include-crds"], settings)))
}

#[test]
fn the_priority_classes_that_commands_assume_are_those_that_the_chart_installs() {
    let chart = render(&["install.priorityClasses=always"]);
    let classes: Vec<_> = chart.all("PriorityClass").collect();
    let pod = |class: &&Value| {
        let name = class["metadata"]["name"].as_str().unwrap();
        objects::pod("default", name, "", Value::Null).with(json!({"spec": {"priorityClassName": name}}))
    };
    let without_classes = concat!(env!("CARGO_MANIFEST_DIR"), "/integration-tests/recordings/demo.jsonl");
    let pods = Value::from_iter(classes.iter().map(pod)).to_string();
    let previews = Ran::with_input(command("explain pod -o json -f - --from").arg(without_classes), pods).json();
    let assumed = items(&previews["pods"]).map(|it| &it["rewrite"]["pod"]["spec"]["priority"]);
    assert_eq!(Vec::from_iter(assumed), Vec::from_iter(classes.iter().map(|class| &class["value"])));
    assert_eq!(classes.len(), 4);
}

fn webhooks(chart: &Manifests) -> Vec<&Value> {
    chart.0.iter().flat_map(|object| items(&object["webhooks"])).collect()
}

/// Makes the release's namespace, and has the server judge the Deployment's pod at the restricted level.
fn assert_restricted(plane: &ControlPlane, chart: &Manifests) {
    plane.apply(&objects::namespace(HOME).label("pod-security.kubernetes.io/enforce", "restricted"));
    eventually("a careless pod is refused", || {
        let careless = objects::pod(HOME, "careless", "", Value::Null);
        plane.dry_run(&careless).is_err_and(|error| error.message.contains("violates PodSecurity"))
    });
    plane.dry_run(&objects::object(kind::POD, HOME, "headroom").with(chart.pod().clone())).unwrap();
}

#[test]
fn headroom_does_its_job_with_the_charts_rights_and_can_reach_no_other_secret() {
    let plane = ControlPlane::borrow();
    let gates = ["featureGates.AllAlpha=true", "featureGates.DisableDefaultQuota=false"];
    let chart = render(&[&gates[..], &["webhooks.failurePolicy=Fail"]].concat());
    populate(&plane);
    let managed = json!({"metadata": {"labels": {"config.koordinator.sh/controller-managed": "true"}}});
    plane.patch("ClusterColocationProfile/batch", &managed);
    plane.create(&objects::pod("team", "waiting", "", Value::Null).label("batch", "yes"));
    plane.create(&objects::report("gone", "1", "1Gi"));
    plane.apply(&objects::namespace(HOME));
    let launch = chart.install(&plane);

    eventually("the webhooks fail closed", || {
        plane.dry_run(&objects::pod("team", "early", "", Value::Null)).is_err_and(|error| error.code == 500)
    });
    // Headroom's own pod is admitted all the same.
    assert_restricted(&plane, &chart);
    plane.forget_requests();

    let mut manager = launch.start();
    assert_working(&plane);
    eventually("the waiting pod gets its profile", || {
        plane.get("Pod/team/waiting")["metadata"]["labels"]["profiled"] == "yes"
    });
    eventually("the report of a node that is gone is deleted", || plane.find("NodeMetric/gone").is_none());
    for probe in ["readinessProbe", "livenessProbe"] {
        assert_eq!(manager.health(&chart.probe(probe)).unwrap().code, 200);
    }
    assert!(manager.terminate().success());
    assert_eq!(forbidden(&plane), [""; 0]);

    let account = chart.account(&plane);
    for namespace in [HOME, NAMESPACE] {
        let other = objects::object(kind::SECRET, namespace, "other");
        assert_eq!(account.try_create(&other).unwrap_err().code, 403);
        assert_eq!(account.try_get(&format!("Secret/{namespace}/other")).unwrap_err().code, 403);
        assert_eq!(account.raw("GET", &kind::SECRET.path(Some(namespace)), None).unwrap_err().code, 403);
    }
}

#[test]
fn pods_are_gated_and_ungated_with_the_charts_rights_and_not_gated_without_them() {
    let plane = ControlPlane::borrow();
    plane.create(&objects::node("n", "10", "10Gi"));
    plane.create(&objects::quota("team", "team", json!({}), json!({"cpu": "4"})));
    plane.apply(&objects::namespace(HOME));
    let pod = objects::pod("team", "p", "", json!({"cpu": "1"}));
    let is_gated = |pod: Value| pod["spec"]["schedulingGates"].is_array();

    let without = render(&["webhooks.failurePolicy=Fail"]).install(&plane).gate("QuotaSchedulingGate", true).start();
    assert!(!is_gated(eventually("the webhooks answer", || plane.dry_run(&pod))));
    eventually("it says why", || without.log().contains("no pod is gated: Headroom has no right to patch pods"));
    { without }.terminate();

    let chart =
        render(&["webhooks.failurePolicy=Fail", "featureGates.QuotaSchedulingGate=true", "quotaGate.reclaimAfter=2m"]);
    assert!(chart.0.iter().any(|object| object["rules"].to_string().contains("pods/eviction")));
    let launch = chart.install(&plane);
    plane.forget_requests();
    let mut manager = launch.start();
    eventually("pods are gated", || plane.dry_run(&pod).is_ok_and(is_gated));
    plane.create(&pod);
    eventually("the pod is ungated", || !is_gated(plane.get("Pod/team/p")));
    assert_eq!(forbidden(&plane), [""; 0]);

    // With no replica to answer, only what skips the webhook is stored.
    plane.create(&objects::pod("team", "large", "", json!({"cpu": "5"})));
    assert!(manager.terminate().success());
    let (account, ungate) = (chart.account(&plane), json!({"spec": {"schedulingGates": null}}));
    assert_eq!(plane.try_patch("Pod/team/large", &ungate).unwrap_err().code, 500);
    for pod in ["Pod/team/large", "Pod/team/p"] {
        assert_eq!(account.try_patch(pod, &json!({"metadata": {"labels": {"a": "b"}}})).unwrap_err().code, 500);
    }
    assert!(!is_gated(account.try_patch("Pod/team/large", &ungate).unwrap()));
    let conditions = webhooks(&chart).into_iter().filter_map(|webhook| webhook.get("matchConditions"));
    assert_eq!(
        Vec::from_iter(conditions),
        [&except_gate_removals_by("system:serviceaccount:headroom-system:headroom")]
    );
}

#[test]
fn the_shadow_may_only_read_and_needs_no_more() {
    let plane = ControlPlane::borrow();
    let chart = render(&["shadow=true", "featureGates.AllAlpha=true", "extraArgs={--shadow-patience=1s}"]);
    let verbs = chart.0.iter().flat_map(|object| items(&object["rules"])).flat_map(|rule| items(&rule["verbs"]));
    assert!(verbs.into_iter().all(|verb| ["get", "list", "watch"].contains(&verb.as_str().unwrap())));
    assert!(webhooks(&chart).is_empty() && chart.all("Secret").chain(chart.all("Service")).next().is_none());

    populate(&plane);
    assert_restricted(&plane, &chart);
    let launch = chart.install(&plane);
    plane.forget_requests();
    let shadow = launch.start();
    eventually("it sees that n1 should lend", || {
        shadow.metrics().sum("headroom_shadow_disagreements", &[("kind", "Node")]) == Some(1.0)
    });
    assert_eq!(forbidden(&plane), [""; 0]);
}

#[test]
fn the_webhook_entries_are_the_paths_that_the_binary_serves_under_the_same_gates() {
    let choices: [&[(&str, bool)]; 4] = [
        &[],
        &[("AllAlpha", true), ("NodeMutatingWebhook", false)],
        &[("AllBeta", false), ("WebhookFramework", true), ("NodeMutatingWebhook", true)],
        &[("WebhookFramework", false)],
    ];
    for choice in choices {
        let settings: Vec<_> = choice.iter().map(|(gate, on)| format!("featureGates.{gate}={on}")).collect();
        let chart = render(&settings.iter().map(String::as_str).collect::<Vec<_>>());
        let mut paths: Vec<_> =
            webhooks(&chart).iter().map(|hook| hook["clientConfig"]["service"]["path"].as_str().unwrap()).collect();
        let gates = Gates::new(&choice.iter().map(|(gate, on)| (gate.to_string(), *on)).collect());
        let mut served = headroom_admission::served_paths(&gates);
        served.retain(|_| gates.is_on(Gate::WebhookFramework));
        paths.sort();
        served.sort();
        assert_eq!(paths, served, "{choice:?}");
    }
}

#[test]
fn rights_that_only_a_gate_needs_follow_it() {
    let granted = |settings: &[&str]| {
        let rules: String = render(settings).0.iter().map(|object| object["rules"].to_string()).collect();
        ["namespaces", "clustercolocationprofiles", "priorityclasses", "pod-enhanced"].map(|it| rules.contains(it))
    };
    assert_eq!(granted(&[]), [true, true, true, false]);
    assert_eq!(granted(&["featureGates.PodMutatingWebhook=false"]), [false; 4]);
    assert_eq!(granted(&["shadow=true"]), [false; 4]);
    assert_eq!(granted(&["shadow=true", "featureGates.AllAlpha=true"]), [true, true, false, false]);
}

#[test]
fn a_mounted_certificate_takes_away_every_right_to_secrets() {
    let chart = render(&["webhooks.existingSecret=issued"]);
    assert_eq!(chart.pod()["spec"]["volumes"][0]["secret"]["secretName"], "issued");
    let mut env = items(&chart.pod()["spec"]["containers"][0]["env"]);
    assert!(env.any(|variable| *variable == json!({"name": "WEBHOOK_CERT_WRITER", "value": "external"})));
    assert!(chart.0.iter().all(|object| !object["rules"].to_string().contains("secrets")));
}

#[test]
fn what_selects_the_pods_matches_them_and_no_crd_is_installed() {
    let chart = render(&["podMonitor.enabled=true"]);
    let (labels, ports) = (&chart.pod()["metadata"]["labels"], &chart.pod()["spec"]["containers"][0]["ports"]);
    let [service, monitor, budget] =
        ["Service", "PodMonitor", "PodDisruptionBudget"].map(|kind| &chart.one(kind)["spec"]);
    for selector in [&service["selector"], &monitor["selector"]["matchLabels"], &budget["selector"]["matchLabels"]] {
        assert!(selector.as_object().unwrap().iter().all(|(name, value)| labels[name] == *value), "{selector}");
    }
    for port in [&service["ports"][0]["targetPort"], &monitor["podMetricsEndpoints"][0]["port"]] {
        assert!(items(ports).any(|declared| declared["name"] == *port), "{port}");
    }
    assert_eq!(chart.all("CustomResourceDefinition").count(), 0);
    assert_eq!(chart.pod()["spec"]["containers"][0]["image"], concat!("headroom:", env!("CARGO_PKG_VERSION")));
}

/// `helm upgrade --reuse-values` gives the chart none of the values that the installed version lacked.
#[test]
fn the_gate_can_be_turned_on_with_the_values_of_the_first_release() {
    let values = ["install=null,settings=null,quotaGate=null,scheduler=null", "featureGates.QuotaSchedulingGate=true"];
    let chart = Manifests::parse(&run(&mut helm(&["template", "headroom"], &values)));
    assert!(items(&chart.pod()["spec"]["containers"][0]["args"]).any(|arg| arg == "--quota-limit=share"));
}

#[test]
fn the_gate_is_refused_on_a_cluster_without_scheduling_gates() {
    let render_for = |version| {
        let values = ["featureGates.QuotaSchedulingGate=true"];
        Ran::of(&mut helm(&["template", "headroom", "--kube-version", version], &values))
    };
    assert!(render_for("v1.26.9-eks-1").err.contains("needs Kubernetes 1.27 or later, not v1.26.9"));
    assert_eq!(render_for("v1.27.0-gke.1").code, 0);
}

#[test]
fn a_misspelt_value_is_refused_by_name() {
    let output = helm(&["template", "headroom"], &["shaddow=true"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("shaddow"), "{output:?}");
}

#[test]
fn the_scheduler_places_and_requeues_pods_with_the_charts_configuration_and_rights() {
    let plane = ControlPlane::borrow();
    let chart = render(&["scheduler.enabled=true"]);
    let text = chart.one("ConfigMap")["data"]["config.yaml"].as_str().unwrap();
    assert_eq!(Manifests::parse(text).0, [scheduler_config("--extender-addr=127.0.0.1:9877")]);
    let sidecar = |version: &str| {
        let text = run(&mut helm(&["template", "headroom", "--kube-version", version], &["scheduler.enabled=true"]));
        Manifests::parse(&text).pod()["spec"]["containers"][1].clone()
    };
    let tag = |version| sidecar(version)["image"].take();
    let has_flag = |version| items(&sidecar(version)["command"]).any(|arg| arg == Scheduler::CHART_FLAG);
    assert_eq!(["v1.30.0", "v1.38.2-eks-1", "v1.39.0"].map(has_flag), [true, true, false]);
    assert_eq!(tag("v1.31.4-eks-2d5f260"), "registry.k8s.io/kube-scheduler:v1.31.4");
    assert_eq!(tag("v1.30.0-gke.1"), "registry.k8s.io/kube-scheduler:v1.30.0");
    for (version, tag) in [("v1.29.9-eks-1", ""), ("v1.30.0", "v1.29.9")] {
        let settings = ["scheduler.enabled=true", &format!("scheduler.image.tag={tag}")];
        let ran = crate::ran::Ran::of(&mut helm(&["template", "headroom", "--kube-version", version], &settings));
        assert!(ran.code != 0 && ran.err.contains("needs Kubernetes 1.30 or later, not v1.29.9"), "{ran:?}");
    }
    assert_eq!(
        chart.pod()["spec"]["containers"][0]["lifecycle"]["postStart"]["exec"]["command"],
        json!(["/headroom", "wait-for-extender", "--extender-addr=127.0.0.1:9877"])
    );

    plane.create(&objects::node("n", "100", "100Gi"));
    plane.patch("Node/n", &json!({"spec": {"taints": null}}));
    plane.create(&objects::report("n", "90", "1Gi"));
    plane.apply(&objects::namespace(HOME));
    let flag = format!("--extender-addr=127.0.0.1:{}", headroom_harness::free_port());
    let launch = chart.install(&plane).arg(&flag);
    assert_restricted(&plane, &chart);
    let manager = launch.start();
    let account = plane.kubeconfig_for(plane.url(), &plane.token(HOME, "headroom"));
    let mut scheduler = Command::new(tool("kube-scheduler"));
    scheduler.arg(Scheduler::CHART_FLAG);
    let _scheduler = plane.scheduler_from(scheduler, &account, scheduler_config(&flag));

    plane.create(&crate::extender::pod("p", "1"));
    eventually("the pod is refused", || plane.get("Pod/default/p")["status"]["conditions"][0]["status"] == "False");
    plane.apply(&objects::report("n", "10", "1Gi"));
    eventually("it is placed once the node cools", || plane.get("Pod/default/p")["spec"]["nodeName"] == "n");
    eventually("the extender's own Binding and patch succeeded", || {
        manager.metrics().sum("headroom_writes_total", &[("kind", "Pod"), ("result", "ok")]) == Some(2.0)
    });
    let renewed = || plane.get(&format!("Lease/{NAMESPACE}/headroom-scheduler"))["spec"]["renewTime"].take();
    let first = renewed();
    eventually("the scheduler renews its Lease", || renewed() != first);
}

#[test]
fn a_scheduler_with_profiles_and_feature_gates_of_its_own_gets_the_whole_sample_and_no_gate_of_ours() {
    let own = ["scheduler.config.profiles[0].schedulerName=own", "scheduler.extraArgs[0]=--feature-gates=kube:A=true"];
    let chart = render(&[&["scheduler.enabled=true"], &own[..]].concat());
    let config = Manifests::parse(chart.one("ConfigMap")["data"]["config.yaml"].as_str().unwrap());
    assert_eq!(config.0[0]["extenders"][0]["filterVerb"], "filter-whole");
    assert!(items(&chart.pod()["spec"]["containers"][1]["command"]).all(|arg| arg != Scheduler::CHART_FLAG));
}

#[test]
fn a_template_has_the_prerequisites_only_if_asked_for_and_an_uninstall_keeps_them() {
    let kept = |settings: &[&str]| {
        let kept = |object: &Value| object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep";
        let chart = render(settings);
        assert!(chart.0.iter().all(|object| object["metadata"]["annotations"]["helm.sh/hook"] != "pre-install"));
        chart.0.iter().filter(|object| kept(object)).map(|object| object["kind"].clone()).collect::<Value>()
    };
    assert_eq!(kept(&[]), json!([]));
    assert_eq!(kept(&["install.namespace=always", "install.settings=always"]), json!(["Namespace", "ConfigMap"]));
}
