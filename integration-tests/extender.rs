//! The extender behind a real kube-scheduler, and its commands.

use std::{collections::BTreeMap, process::Command, time::Duration};

use headroom_harness::{
    Client, ControlPlane, Manager, eventually, eventually_eq, free_port, headroom,
    objects::{self, With},
    run,
    tools::tool,
    try_within,
};
use headroom_model::{kind, names};
use serde_json::{Value, json};

use crate::{
    faults::proxy::{Fate, Proxy, Verb},
    ran::{BINARY, Ran, command},
};

pub fn scheduler_config(flag: &str) -> Value {
    serde_json::from_str(&run(Command::new(BINARY).args(["scheduler-config", flag, "-o", "json"]))).unwrap()
}

/// A replica with the extender on, its URL, and the configuration for the scheduler beside it.
fn replica(plane: &ControlPlane) -> (Manager, String, Value) {
    let address = format!("127.0.0.1:{}", free_port());
    let flag = format!("--extender-addr={address}");
    (headroom!(plane).args(["--controllers=", &flag]).start(), format!("http://{address}"), scheduler_config(&flag))
}

/// It has 100 cores, so that a core is one percent.
fn add_node(plane: &ControlPlane, name: &str, cores_used: &str) {
    plane.create(&objects::node(name, "100", "400Gi"));
    plane.patch(&format!("Node/{name}"), &json!({"spec": {"taints": null}}));
    plane.apply(&objects::report(name, cores_used, "1Gi"));
}

pub fn pod(name: &str, cores: &str) -> Value {
    let pod = objects::pod("default", name, "", objects::amounts(cores, "1Gi"));
    pod.with(json!({"spec": {"schedulerName": "koord-scheduler"}}))
}

fn node_of(plane: &ControlPlane, pod: &str) -> Value {
    plane.get(&format!("Pod/default/{pod}"))["spec"]["nodeName"].take()
}

fn is_refused(pod: &Value, reason: &str) -> bool {
    pod["status"]["conditions"][0]["message"].as_str().is_some_and(|message| message.contains(reason))
}

#[test]
fn the_configuration_is_the_same_as_yaml() {
    let flag = "--extender-addr=127.0.0.1:9877";
    let yaml = run(Command::new(BINARY).args(["scheduler-config", flag]));
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), scheduler_config(flag));
}

#[test]
fn each_score_weight_is_ten_times_the_schedulers_own() {
    let plane = ControlPlane::borrow();
    let weights = |config| {
        let (file, mut scheduler) = (plane.path("completed.yaml"), Command::new(tool("kube-scheduler")));
        scheduler.arg("--write-config-to").arg(&file);
        let mut scheduler = plane.scheduler_from(scheduler, &plane.kubeconfig(), config);
        assert!(eventually("the scheduler has exited", || scheduler.0.exit_status()).success());
        let config: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        let plugins = config["profiles"][0]["plugins"]["multiPoint"]["enabled"].as_array().unwrap();
        BTreeMap::from_iter(plugins.iter().map(|it| (it["name"].to_string(), it["weight"].as_u64().unwrap())))
    };
    let config = scheduler_config("--extender-addr=127.0.0.1:9877");
    let (stock, ours) = (weights(config.clone().with(json!({"profiles": null}))), weights(config));
    let scoring = Vec::from_iter(stock.iter().filter(|(_, weight)| **weight > 0));
    assert!(scoring.len() >= 7, "{stock:?}");
    scoring.into_iter().for_each(|(name, weight)| assert_eq!(ours[name], weight * 10, "{name}"));
}

#[test]
fn in_a_large_cluster_pods_keep_off_cool_nodes_that_are_tainted_prefer_no_schedule() {
    let plane = ControlPlane::borrow();
    // The sample of 188 has about nine nodes with no taint. They have no report, so they score least.
    for index in 0..400 {
        let (name, is_tainted) = (format!("n{index:03}"), index % 20 != 0);
        plane.create(&objects::node(&name, "100", "400Gi"));
        let taints = is_tainted.then(|| json!([{"key": "spot", "effect": "PreferNoSchedule"}]));
        plane.patch(&format!("Node/{name}"), &json!({"spec": {"taints": taints}}));
        is_tainted.then(|| plane.apply(&objects::report(&name, "1", "1Gi")));
    }
    let (manager, url, config) = replica(&plane);
    eventually("the extender answers", || Client::plain().get(&format!("{url}/healthz")).is_ok());
    let _scheduler = plane.scheduler_with(config);
    let pods = Vec::from_iter((0..60).map(|index| format!("p{index}")));
    pods.iter().for_each(|name| drop(plane.create(&pod(name, "1"))));
    for name in &pods {
        let node = eventually("the pod has a node", || node_of(&plane, name).as_str().map(String::from));
        assert_eq!(plane.get(&format!("Node/{node}"))["spec"]["taints"], Value::Null, "{name} is on {node}");
    }
    let calls = |verb| manager.metrics().sum("headroom_extender_calls_total", &[("verb", verb), ("code", "200")]);
    eventually_eq("the extender has bound them all", Some(60.0), || calls("bind"));
    assert!(calls("filter") >= Some(60.0), "the scheduler skips an extender whose filter fails");
}

#[test]
fn no_call_is_answered_until_all_that_it_depends_on_is_listed() {
    let plane = ControlPlane::borrow();
    add_node(&plane, "hot", "90");
    for late in ["nodes", "pods", "nodemetrics", "configmaps"] {
        let (proxy, address) = (Proxy::start(&plane.kubeconfig()), format!("127.0.0.1:{}", free_port()));
        proxy.inflict(Fate::Hold, move |call| call.resource == late);
        let launch = headroom!(&plane).kubeconfig(plane.kubeconfig_for(&proxy.url, "unused"));
        let _manager = launch.args(["--controllers=", &format!("--extender-addr={address}")]).spawn();
        let call = json!({"Pod": pod("p", "1"), "NodeNames": ["hot"]}).to_string();
        let filter = || Client::plain().send("POST", &format!("http://{address}/filter"), &[], call.as_bytes());
        eventually("the list is held", || !proxy.calls(|call| call.is(Verb::List, late)).is_empty());
        assert!(try_within(Duration::from_secs(1), filter).is_err(), "it answered without {late}");
        proxy.heal();
        let first: Value = serde_json::from_str(&eventually("it answers", filter).body).unwrap();
        assert_eq!(first["NodeNames"], json!([]), "{late}");
    }
}

#[test]
fn a_failover_in_a_burst_takes_no_node_past_its_threshold() {
    let plane = ControlPlane::borrow();
    let nodes = ["a", "b", "c", "d"];
    nodes.iter().for_each(|name| add_node(&plane, name, "14"));
    let start = || {
        let (manager, _, config) = replica(&plane);
        let lease = json!({"leaderElection": {"leaseDuration": "12s", "renewDeadline": "10s", "retryPeriod": "1s"}});
        (plane.scheduler_as(&plane.admin_kubeconfig(), config.with(lease)), manager)
    };
    let placed_on = |node: &str| plane.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"] == node).count();
    let first = start();
    plane.create(&pod("p0", "4"));
    eventually("the first scheduler leads", || node_of(&plane, "p0").is_string());
    let second = start();

    // Each is estimated at 3.4 cores, so 15 take a node from 14% to 65%.
    std::thread::scope(|scope| {
        scope.spawn(|| (1..80).for_each(|index| drop(plane.create(&pod(&format!("p{index}"), "4")))));
        eventually("the burst is under way", || node_of(&plane, "p0").is_string() && placed_on("a") >= 2);
        drop(first);
    });
    eventually_eq("the rest are refused", 20, || {
        plane.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"].is_null() && is_refused(pod, "CPU usage")).count()
    });
    eventually_eq("each node is full", [15; 4], || nodes.map(placed_on));
    assert!(second.1.metrics().sum("headroom_extender_calls_total", &[("verb", "bind")]) > Some(0.0));
}

#[test]
fn placement_goes_on_while_the_extender_hangs_or_is_dead_and_follows_the_load_in_between() {
    let plane = ControlPlane::borrow();
    add_node(&plane, "hot", "90");
    let (manager, _, config) = replica(&plane);
    let _scheduler = plane.scheduler_with(config);
    let refuses = |name: &str| {
        plane.create(&pod(name, "1"));
        eventually("the pod is refused", || is_refused(&plane.get(&format!("Pod/default/{name}")), "CPU usage"));
        plane.delete(&format!("Pod/default/{name}"));
    };
    let places = |name: &str| {
        plane.create(&pod(name, "1"));
        eventually_eq("the pod is placed", "hot", || node_of(&plane, name));
    };
    refuses("before");
    manager.signal("STOP");
    places("while-hung");
    manager.signal("CONT");
    refuses("after");
    drop(manager);
    places("while-dead");
}

#[test]
fn the_scheduler_preempts_a_plain_pod_before_a_less_important_one_that_is_not_preemptible() {
    let plane = ControlPlane::borrow();
    [("middle", 10), ("high", 100)]
        .iter()
        .for_each(|(name, value)| drop(plane.create(&objects::priority_class(name, *value))));
    let with_class = |pod: Value, class| pod.with(json!({"spec": {"priorityClassName": class}}));
    let filling = |name| objects::pod("default", name, name, objects::amounts("95", "1Gi"));
    ["protected", "plain"].iter().for_each(|name| add_node(&plane, name, "1"));
    plane.create(&objects::slo_config(json!({"load-aware-config": {"usageThresholds": {"cpu": 0}}})));
    plane.create(&filling("protected").label(names::PREEMPTIBLE_LABEL, "false"));
    plane.create(&with_class(filling("plain"), "middle"));
    let (_manager, _, config) = replica(&plane);
    let _scheduler = plane.scheduler_with(config);

    plane.create(&with_class(pod("urgent", "10"), "high"));
    let is_evicted = |name| {
        plane.find(&format!("Pod/default/{name}")).is_none_or(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    };
    eventually("a pod is preempted", || is_evicted("plain") || is_evicted("protected"));
    assert!(!is_evicted("protected"));
}

#[test]
fn a_pod_whose_claim_is_bound_keeps_its_preferred_affinity_among_the_nodes_that_pass() {
    let plane = ControlPlane::borrow();
    [("coolest", "10"), ("warm", "30"), ("hot", "90")].iter().for_each(|(name, cores)| add_node(&plane, name, cores));
    let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
    plane.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume"},
        "spec": {"capacity": size, "accessModes": modes, "csi": {"driver": "example.com", "volumeHandle": "1"}},
    }));
    let claim = objects::object(kind::CLAIM, "default", "data").annotation("pv.kubernetes.io/bind-completed", "yes");
    let spec = json!({"volumeName": "volume", "accessModes": modes, "resources": {"requests": size}});
    plane.create(&claim.with(json!({"spec": spec})));
    let (_manager, _, config) = replica(&plane);
    let _scheduler = plane.scheduler_with(config);

    let preferred = [("warm", 50), ("hot", 100)].map(|(node, weight)| {
        let term = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        json!({"weight": weight, "preference": {"matchExpressions": [term]}})
    });
    plane.create(&pod("stateful", "1").with(json!({"spec": {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    }})));
    assert_eq!(eventually("it has a node", || node_of(&plane, "stateful").as_str().map(str::to_owned)), "warm");
}

#[test]
fn a_malformed_or_oversized_call_gets_its_cause_and_harms_no_other() {
    let plane = ControlPlane::borrow();
    let (_manager, url, _) = replica(&plane);
    let call =
        |verb: &str, body: &str| Client::plain().send("POST", &format!("{url}/{verb}"), &[], body.as_bytes()).unwrap();
    let binding = json!({"PodNamespace": "default", "PodName": "no/name", "PodUID": "u", "Node": "n"});
    for (verb, body, code, cause) in [
        ("filter", "{".into(), 400, "EOF while parsing"),
        ("filter", json!({"Pod": pod("p", "1"), "Nodes": {"items": []}}).to_string(), 400, "nodeCacheCapable"),
        ("prioritize", json!({"Pod": pod("p", "many"), "NodeNames": []}).to_string(), 400, "not a quantity"),
        ("bind", binding.to_string(), 400, "must be object names"),
        ("preempt", " ".repeat((16 << 20) + 1), 413, "larger than 16 MiB"),
    ] {
        let reply = call(verb, &body);
        assert!(reply.code == code && reply.body.contains(cause), "{} {}", reply.code, reply.body);
    }
    for verb in ["filter", "filter-whole"] {
        let reply = call(verb, &json!({"Pod": pod("p", "1"), "NodeNames": ["n"]}).to_string());
        assert_eq!(reply.body, r#"{"NodeNames":["n"],"FailedAndUnresolvableNodes":{}}"#, "{verb}");
    }
}

#[test]
fn what_needs_koord_scheduler_is_listed_beforehand_and_warned_of_at_creation() {
    let plane = ControlPlane::borrow();
    let check = || Ran::of(Command::new(BINARY).arg("scheduler-check").arg("--kubeconfig").arg(plane.kubeconfig()));
    let pinned = |name| pod(name, "2").label(names::QOS_LABEL, "LSE");
    plane.create(&pinned("elsewhere").with(json!({"spec": {"schedulerName": "default-scheduler"}})));
    plane.create(&pod("plain", "1"));
    let clean = check();
    assert!(
        clean.code == 0 && clean.out.contains("1 pod with the schedulerName koord-scheduler. Nothing needs"),
        "{}",
        clean.out
    );

    let flag = format!("--extender-addr=127.0.0.1:{}", free_port());
    let _manager = headroom!(&plane).args(["--controllers=", &flag]).webhooks().start();
    let file = plane.write("pinned.json", &pinned("pinned").to_string());
    let created = Ran::of(plane.kubectl_command().args(["create", "--filename"]).arg(file));
    assert!(created.err.contains("Warning: the pod needs cores of its own"), "{}", created.err);

    plane.create(&objects::node("n", "1", "1Gi").label("node.koordinator.sh/numa-topology-policy", "Restricted"));
    plane.create(&objects::object(kind::RESERVATION, "", "r"));
    let found = check();
    let rows: Vec<_> =
        found.out.lines().skip(3).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        ["Reservations Reservation r 1", "exclusive CPUs Pod default/pinned 1", "node NUMA policy Node n 1"]
    );
    assert_eq!(found.code, 1);
}

#[test]
fn check_and_plan_cover_the_arguments_and_a_recording_keeps_what_they_read() {
    let plane = ControlPlane::borrow();
    ["calm", "spiky"].iter().for_each(|name| add_node(&plane, name, "20"));
    let p95 = json!([{"duration": "5m0s", "usage": {"p95": {"resources": objects::amounts("80", "1Gi")}}}]);
    plane.patch("NodeMetric/spiky", &json!({"status": {"nodeMetric": {"aggregatedNodeUsages": p95}}}));
    let manifest =
        |args: Value| plane.write("new.json", &objects::slo_config(json!({"load-aware-config": args})).to_string());

    let checked = Ran::of(command("check").arg(manifest(json!({"usageThresholds": {"cpu": 650}}))));
    assert!(checked.code == 1 && checked.out.contains("usageThresholds.cpu: 650 is out of range"), "{checked:?}");

    for name in ["estimatedSecondsAfterInitialized", "allowCustomizeEstimation"] {
        let checked = Ran::of(command("check").arg(manifest(json!({name: 1}))));
        assert!(checked.out.contains(&format!("{name}: only koord-scheduler supports this argument")), "{checked:?}");
    }

    let (recording, kubeconfig) = (plane.path("load.jsonl"), plane.kubeconfig());
    Ran::of(command("record --force --for 0s --kubeconfig").arg(&kubeconfig).arg("-o").arg(&recording)).ok();
    let file = manifest(json!({"aggregated": {"usageThresholds": {"cpu": 70}, "usageAggregationType": "p95"}}));
    for (flag, source) in [("--kubeconfig", kubeconfig), ("--from", recording)] {
        let planned = Ran::of(command("plan -f").arg(&file).arg(flag).arg(source));
        planned.assert_line("at the present load, 1 node would take no new prod pod, such as spiky");
        assert!(planned.out.contains("LoadAware.aggregated"), "{planned:?}");
    }
}

#[test]
fn an_address_that_is_not_loopback_is_refused() {
    for address in [":9877", "0.0.0.0:9877", "[::]:9877", "127.0.0.1:0"] {
        let ran = Ran::of(Command::new(BINARY).args(["scheduler-config", "--extender-addr", address]));
        assert!(ran.code == 2 && ran.err.contains("must be a loopback address"), "{}", ran.err);
    }
    assert_eq!(scheduler_config("--extender-addr=localhost:1")["extenders"][0]["urlPrefix"], "http://127.0.0.1:1");
}

#[test]
fn the_start_hook_waits_until_the_extender_answers_and_succeeds_even_if_it_never_does() {
    let plane = ControlPlane::borrow();
    let flag = format!("--extender-addr=127.0.0.1:{}", free_port());
    let hook = |seconds: u32| Ran::of(&mut command(&format!("wait-for-extender {flag} --timeout-seconds={seconds}")));
    let gave_up = hook(1);
    assert!(gave_up.code == 0 && gave_up.err.contains("does not answer"), "{gave_up:?}");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| hook(120));
        let manager = headroom!(&plane).args(["--controllers=", &flag]).start();
        let waited = waiting.join().unwrap();
        assert!(waited.code == 0 && waited.err.is_empty(), "{waited:?}");
        assert_eq!(manager.health("/healthz").unwrap().code, 200);
    });
}
