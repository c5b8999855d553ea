//! The extender's answers, on a cluster in memory and paused time.

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix::prelude::*;
use headroom_model::{Key, Kind, Timestamp, kind, names};
use headroom_runtime::{
    Child, Clock, Dependencies, Handle, Leadership, Stage, Supervised, Supervisor, Wake, cluster::MemoryCluster,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    actor::{REQUEUE_ANNOTATION, requeue, serving},
    check_health,
    extender::{BIND_WAIT, Extender},
    probe,
    server::{Service, listen},
    watches,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Stands in for the actor, with no port.
struct Idle;

impl Actor for Idle {
    type Context = Context<Self>;
}

impl Supervised for Idle {}

impl Handler<Wake> for Idle {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {}
}

struct Fixture {
    cluster: Arc<MemoryCluster>,
    service: Arc<Service>,
}

fn with_extender(objects: Vec<Value>, test: impl AsyncFnOnce(&Fixture)) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    System::with_tokio_rt(runtime).block_on(async {
        let (cluster, clock) = (Arc::new(MemoryCluster::default()), Clock::paused_at(NOW));
        objects.into_iter().for_each(|object| drop(store(&cluster, object)));
        clock.run();
        let (built, mut service) = tokio::sync::mpsc::unbounded_channel();
        let child = Child::new("test", Stage::Webhooks, move |handle, child_handle, ctx: &mut Context<Idle>| {
            let dependencies = Dependencies::new(handle, &child_handle, ctx.address().recipient());
            built.send(Arc::new(Service::new(Extender::new(&dependencies, &"ns/slo".into()), handle))).ok();
            child_handle.ready();
            Ok(Idle)
        });
        let handle = Handle::new(cluster.clone(), clock, Leadership::unopposed());
        Supervisor::start(&handle, vec![watches(&"ns/slo".into()).into_iter().fold(child, Child::needs)], None, None)
            .unwrap();
        let service = service.recv().await.unwrap();
        actix::spawn(requeue(service.clone(), handle));
        test(&Fixture { cluster, service }).await;
    });
}

fn store(cluster: &MemoryCluster, object: Value) -> Value {
    let (kind, field) =
        (Kind::named(object["kind"].as_str().unwrap()).unwrap(), |name| object["metadata"][name].as_str());
    let key = Key::new(field("namespace").unwrap_or_default(), field("name").unwrap());
    cluster.apply(kind, key.clone(), object);
    cluster.object(kind, key.as_str()).unwrap()
}

impl Fixture {
    async fn store(&self, object: Value) -> Value {
        let stored = store(&self.cluster, object);
        sleep(Duration::from_millis(1)).await;
        stored
    }

    async fn call(&self, verb: &str, args: Value) -> Value {
        serde_json::from_slice(&self.service.call(verb, args.to_string().as_bytes()).await.unwrap()).unwrap()
    }

    /// Creates the pod, and returns the nodes that pass, in name order.
    async fn filter(&self, pod: Value, nodes: &[&str]) -> Vec<String> {
        let mut result = self.call("filter", json!({"Pod": self.store(pod).await, "NodeNames": nodes})).await;
        let mut passed: Vec<String> = serde_json::from_value(result["NodeNames"].take()).unwrap();
        passed.sort();
        passed
    }

    /// Why the pod may not go on the node `n`.
    async fn refusal(&self, pod: Value) -> String {
        let result = self.call("filter", json!({"Pod": self.store(pod).await, "NodeNames": ["n"]})).await;
        result["FailedAndUnresolvableNodes"]["n"].as_str().unwrap_or_default().into()
    }

    async fn score(&self, pod: Value) -> Value {
        self.call("prioritize", json!({"Pod": pod, "NodeNames": ["n"]})).await[0]["Score"].take()
    }

    async fn bind(&self, pod: &str, node: &str) -> Value {
        self.call("bind", json!({"PodNamespace": "ns", "PodName": pod, "PodUID": pod, "Node": node})).await["Error"]
            .take()
    }

    fn pod(&self, name: &str) -> Value {
        self.cluster.object(kind::POD, &format!("ns/{name}")).unwrap()
    }

    fn is_requeued(&self, pod: &str) -> bool {
        self.pod(pod)["metadata"]["annotations"][REQUEUE_ANNOTATION].is_string()
    }
}

fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// It has 100 cores, so that a core is one percent.
fn node(name: &str) -> Value {
    json!({"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"cpu": "100", "memory": "100Gi"}}})
}

fn usage(cores: f64) -> Value {
    json!({"resources": {"cpu": cores, "memory": "10Gi"}})
}

fn report(node: &str, cores: f64) -> Value {
    let status = json!({"updateTime": NOW, "nodeMetric": {"nodeUsage": usage(cores), "systemUsage": usage(5.0)}});
    json!({"kind": "NodeMetric", "metadata": {"name": node}, "status": status})
}

/// Its estimate is 85% of `cores`.
fn pod(name: &str, cores: u32) -> Value {
    let containers = json!([{"resources": {"requests": {"cpu": cores}}}]);
    json!({"kind": "Pod", "metadata": {"namespace": "ns", "name": name, "uid": name}, "spec": {"containers": containers}})
}

fn running(name: &str, cores: u32, seconds_before_report: u64) -> Value {
    let time = NOW - Duration::from_secs(seconds_before_report);
    let conditions = json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": time}]);
    with(pod(name, cores), json!({"spec": {"nodeName": "n"}, "status": {"conditions": conditions}}))
}

fn settings(args: Value) -> Value {
    let data = json!({"load-aware-config": args.to_string()});
    json!({"kind": "ConfigMap", "metadata": {"namespace": "ns", "name": "slo"}, "data": data})
}

#[test]
fn a_node_is_refused_once_its_rounded_usage_is_above_the_threshold_except_for_a_daemon() {
    with_extender(vec![node("n"), report("n", 48.4)], async |cluster| {
        assert_eq!(cluster.refusal(pod("p", 20)).await, "");
        cluster.store(report("n", 48.6)).await;
        assert_eq!(cluster.refusal(pod("p", 20)).await, "node(s) would exceed the CPU usage threshold");
        let daemon = with(pod("p", 20), json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}));
        assert_eq!(cluster.refusal(daemon).await, "");
    });
}

#[test]
fn a_pod_counts_at_its_estimate_until_a_report_has_covered_a_whole_interval_of_it() {
    let measured = json!({"status": {"podsMetric": [{"namespace": "ns", "name": "old", "podUsage": usage(7.0)}]}});
    // The incoming pod adds 17 cores and no memory to speak of, so memory scores 89.
    for (age, args, cpu_score) in
        [(60, json!({}), 63), (59, json!({}), 53), (60, json!({"estimatedSecondsAfterPodScheduled": 61}), 53)]
    {
        let objects =
            vec![node("n"), with(report("n", 20.0), measured.clone()), running("old", 20, age), settings(args)];
        with_extender(objects, async |cluster| assert_eq!(cluster.score(pod("p", 20)).await, (cpu_score + 89) / 2));
    }
}

#[test]
fn the_settings_choose_the_thresholds_and_what_they_apply_to() {
    let windows = json!([{"duration": "5m0s", "usage": {"p95": usage(30.0)}}, {"duration": "30m", "usage": {"p95": usage(60.0)}}]);
    let metric = with(report("n", 40.0), json!({"status": {"nodeMetric": {"aggregatedNodeUsages": windows}}}));
    let p95 = |window: Value| json!({"aggregated": {"usageThresholds": {"cpu": 65}, "usageAggregationType": "p95", "usageAggregatedDuration": window}});
    with_extender(vec![node("n"), metric], async |cluster| {
        for (args, reason) in [
            (json!({}), None),
            (json!({"usageThresholds": {"cpu": 56}}), Some("the CPU usage")),
            (json!({"usageThresholds": {"cpu": 0, "memory": 9}}), Some("the memory usage")),
            (json!({"usageThresholds": {"cpu": 1}, "prodUsageThresholds": {"cpu": 17}}), None),
            (json!({"prodUsageThresholds": {"cpu": 21}, "prodUsageIncludeSys": true}), Some("the prod CPU usage")),
            (p95(Value::Null), Some("the aggregated CPU usage")),
            (p95("5m".into()), None),
            (json!({"estimatedScalingFactors": {"cpu": 100}, "usageThresholds": {"cpu": 59}}), Some("the CPU usage")),
        ] {
            cluster.store(settings(args.clone())).await;
            let want = reason.map(|reason| format!("node(s) would exceed {reason} threshold")).unwrap_or_default();
            assert_eq!(cluster.refusal(pod("p", 20)).await, want, "{args}");
        }
    });
}

#[test]
fn an_expired_report_scores_zero_and_still_filters_unless_the_settings_say_otherwise() {
    with_extender(vec![node("n"), report("n", 70.0)], async |cluster| {
        assert_eq!(cluster.score(pod("p", 20)).await, (13 + 89) / 2);
        sleep(Duration::from_secs(300)).await;
        assert_eq!(cluster.score(pod("p", 20)).await, 0);
        assert!(cluster.refusal(pod("p", 1)).await.contains("CPU usage"));
        cluster.store(settings(json!({"filterExpiredNodeMetrics": true}))).await;
        assert_eq!(cluster.refusal(pod("p", 1)).await, "node(s) had an expired NodeMetric");
        cluster
            .store(settings(json!({"filterExpiredNodeMetrics": true, "enableScheduleWhenNodeMetricsExpired": true})))
            .await;
        assert_eq!(cluster.refusal(pod("p", 1)).await, "");
    });
}

#[test]
fn a_node_reservation_is_taken_out_of_what_fits_and_of_the_nodes_size() {
    let reserving =
        |text: &str| with(node("n"), json!({"metadata": {"annotations": {names::RESERVATION_ANNOTATION: text}}}));
    with_extender(vec![reserving(r#"{"reservedCPUs": "0-49"}"#), running("old", 20, 0)], async |cluster| {
        assert_eq!(cluster.refusal(pod("p", 30)).await, "");
        assert!(cluster.refusal(pod("p", 31)).await.contains("node reservation"));
        cluster.store(report("n", 0.0)).await;
        assert!(cluster.refusal(pod("p", 20)).await.contains("CPU usage"), "34 of 50 cores");
        cluster.store(reserving(r#"{"reservedCPUs": "0-49", "applyPolicy": "ReservedCPUsOnly"}"#)).await;
        assert_eq!(cluster.refusal(pod("p", 31)).await, "");
    });
}

#[test]
fn a_pod_that_needs_koord_scheduler_is_refused_even_on_a_node_that_is_not_known_yet() {
    let annotated =
        |key: &str, text| json!({"metadata": {"annotations": {format!("scheduling.koordinator.sh/{key}"): text}}});
    with_extender(Vec::new(), async |cluster| {
        for (patch, reason) in [
            (json!({"metadata": {"labels": {names::QOS_LABEL: "LSR"}}}), "cores of its own"),
            (annotated("numa-topology-spec", r#"{"numaTopologyPolicy": "Restricted"}"#), "NUMA"),
            (annotated("reservation-affinity", "{}"), "Reservation"),
            (
                json!({"spec": {"containers": [{"resources": {"requests": {"kubernetes.io/gpu-core": 50}}}]}}),
                "GPU share",
            ),
        ] {
            assert!(cluster.refusal(with(pod("p", 1), patch)).await.contains(reason), "{reason}");
        }
        assert_eq!(cluster.refusal(with(pod("p", 1), annotated("numa-topology-spec", "{}"))).await, "");
    });
}

fn two_nodes_with_room_for_one_large_pod_each() -> Vec<Value> {
    vec![node("a"), node("b"), report("a", 40.0), report("b", 40.0)]
}

#[test]
fn a_filter_waits_for_the_bind_before_it_only_if_that_could_change_its_answer() {
    with_extender(two_nodes_with_room_for_one_large_pod_each(), async |cluster| {
        let started = Instant::now();
        assert_eq!(cluster.filter(pod("first", 20), &["a", "b"]).await, ["a", "b"]);
        assert_eq!(cluster.filter(pod("small", 1), &["a", "b"]).await, ["a", "b"]);
        assert!(started.elapsed() < Duration::from_millis(10));

        let bind = async {
            sleep(Duration::from_millis(50)).await;
            cluster.bind("first", "a").await
        };
        let (passed, error) = tokio::join!(cluster.filter(pod("second", 20), &["a", "b"]), bind);
        assert_eq!((passed, error), (vec!["b".to_owned()], json!("")));
        assert!(started.elapsed() < BIND_WAIT);
        assert_eq!(cluster.pod("first")["spec"]["nodeName"], "a");
    });
}

#[test]
fn a_pod_whose_bind_never_comes_holds_its_candidates_for_five_seconds() {
    with_extender(two_nodes_with_room_for_one_large_pod_each(), async |cluster| {
        cluster.filter(pod("dropped", 20), &["a", "b"]).await;
        sleep(Duration::from_secs(1)).await;
        assert!(cluster.filter(pod("next", 20), &["a", "b"]).await.is_empty());
        sleep(Duration::from_secs(3)).await;
        assert!(!cluster.is_requeued("next"));
        sleep(Duration::from_secs(2)).await;
        assert!(cluster.is_requeued("next"));
    });
}

#[test]
fn a_bind_counts_once_before_and_after_the_watch_shows_it_and_spares_a_recreated_pod() {
    with_extender(vec![node("n"), report("n", 20.0)], async |cluster| {
        cluster.filter(pod("first", 20), &["n"]).await;
        assert_eq!(cluster.bind("first", "n").await, "");
        for _ in 0..2 {
            assert_eq!(cluster.score(pod("p", 20)).await, (46 + 89) / 2);
            sleep(Duration::from_secs(1)).await;
        }
        cluster.store(with(pod("again", 1), json!({"metadata": {"uid": "another"}}))).await;
        assert_ne!(cluster.bind("again", "n").await, "");
        assert_eq!(cluster.pod("again")["spec"]["nodeName"], Value::Null);
    });
}

#[test]
fn a_node_that_cools_requeues_the_pods_that_were_offered_it_and_fit_most_important_first() {
    with_extender(vec![node("n"), node("other"), report("n", 60.0), report("other", 60.0)], async |cluster| {
        cluster.filter(pod("low", 20), &["n"]).await;
        cluster.filter(with(pod("high", 20), json!({"spec": {"priority": 1}})), &["n"]).await;
        cluster.filter(pod("huge", 90), &["n"]).await;
        cluster.store(report("other", 0.0)).await;
        cluster.store(report("n", 55.0)).await;
        sleep(Duration::from_secs(60)).await;
        let requeued = || ["high", "low", "huge"].map(|pod| cluster.is_requeued(pod));
        assert_eq!(requeued(), [false; 3]);

        cluster.store(report("n", 40.0)).await;
        sleep(Duration::from_millis(250)).await;
        assert_eq!(requeued(), [true, false, false]);
        cluster.filter(pod("high", 20), &["n"]).await;
        cluster.bind("high", "n").await;
        sleep(Duration::from_secs(60)).await;
        assert!(!cluster.is_requeued("low"));
    });
}

#[test]
fn a_pod_that_was_refused_before_a_restart_is_requeued_once() {
    let refused = |name, message| {
        with(
            pod(name, 20),
            json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}}),
        )
    };
    let pods = [refused("hot", "1 node(s) would exceed the CPU usage threshold"), refused("big", "1 Insufficient cpu")];
    with_extender([vec![node("n"), report("n", 60.0)], pods.into()].concat(), async |cluster| {
        cluster.store(report("n", 0.0)).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(["hot", "big"].map(|pod| cluster.is_requeued(pod)), [true, false]);
        let requeued = cluster.pod("hot");
        cluster.store(report("n", 1.0)).await;
        sleep(Duration::from_secs(60)).await;
        assert_eq!(cluster.pod("hot"), requeued);
    });
}

#[test]
fn the_search_takes_a_rotating_sample_and_finds_the_one_cool_node_among_many() {
    let names: Vec<_> = (0..300).map(|index| format!("n{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    with_extender(names.iter().flat_map(|name| [node(name), report(name, 60.0)]).collect(), async |cluster| {
        let samples = [cluster.filter(pod("p", 1), &names).await, cluster.filter(pod("p", 1), &names).await];
        assert_eq!(samples.each_ref().map(Vec::len), [144, 144]);
        assert!(samples[0].iter().all(|name| !samples[1].contains(name)));
        cluster.store(report("n250", 0.0)).await;
        assert_eq!(cluster.filter(pod("p", 20), &names).await, ["n250"]);
    });
}

#[test]
fn preemption_spares_protected_pods_and_nodes_that_the_filter_would_refuse_anyway() {
    let labelled = |name, key: &str, value| with(running(name, 1, 0), json!({"metadata": {"labels": {key: value}}}));
    let pods = [
        running("plain", 1, 0),
        labelled("quota", names::PREEMPTIBLE_LABEL, "false"),
        labelled("opted-out", "scheduling.koordinator.sh/disable-preemptible", "true"),
    ];
    with_extender([vec![node("n"), report("n", 20.0)], pods.into()].concat(), async |cluster| {
        for (victim, cores, allowed) in [
            ("plain", 1, true),
            ("quota", 1, false),
            ("opted-out", 1, false),
            ("unknown", 1, false),
            ("plain", 90, false),
        ] {
            let victims = json!({"n": {"Pods": [{"UID": victim}], "NumPDBViolations": 1}});
            let result =
                cluster.call("preempt", json!({"Pod": pod("p", cores), "NodeNameToMetaVictims": victims})).await;
            assert_eq!(result["NodeNameToMetaVictims"], if allowed { victims } else { json!({}) }, "{victim}");
        }
    });
}

#[test]
fn a_preemptor_that_was_refused_for_load_is_requeued_once_it_would_pass_without_its_victims() {
    let objects = vec![node("n"), node("other"), report("n", 60.0), report("other", 60.0), running("victim", 90, 0)];
    with_extender(objects, async |cluster| {
        // The scheduler calls filter first only if some node fits without a preemption.
        cluster.filter(pod("filtered", 30), &["other"]).await;
        for (name, cores) in [("alone", 20), ("filtered", 30)] {
            let (pod, victims) = (cluster.store(pod(name, cores)).await, json!({"n": {"Pods": [{"UID": "victim"}]}}));
            let result = cluster.call("preempt", json!({"Pod": pod, "NodeNameToMetaVictims": victims})).await;
            assert_eq!(result["NodeNameToMetaVictims"], json!({}));
        }
        for (node, cores, want) in
            [("n", 55.0, [false, false]), ("n", 45.0, [true, false]), ("other", 0.0, [true, true])]
        {
            cluster.store(report(node, cores)).await;
            sleep(Duration::from_secs(2)).await;
            assert_eq!(["alone", "filtered"].map(|pod| cluster.is_requeued(pod)), want, "{node} at {cores}");
        }
    });
}

fn with_claim(pod: Value) -> Value {
    with(pod, json!({"spec": {"volumes": [{"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "data"}}]}}))
}

#[test]
fn pods_with_claims_each_get_one_node_and_spread_with_or_without_reports() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    for reports in [names.map(|name| report(name, 0.0)).into(), Vec::new()] {
        with_extender([names.map(node).into(), reports].concat(), async |cluster| {
            let mut chosen = Vec::new();
            for index in 0..20 {
                chosen.extend(cluster.filter(with_claim(pod(&format!("p{index}"), 4)), &names).await);
            }
            assert_eq!(names.map(|name| chosen.iter().filter(|node| *node == name).count()), [2; 10]);
        });
    }
}

#[test]
fn a_pod_with_a_claim_counts_on_its_node_until_it_is_filtered_again_bound_or_deleted() {
    with_extender(two_nodes_with_room_for_one_large_pod_each(), async |cluster| {
        let room = async || cluster.filter(pod("next", 20), &["a", "b"]).await;
        let ephemeral = |name| with(pod(name, 20), json!({"spec": {"volumes": [{"ephemeral": {}}]}}));
        assert_eq!(cluster.filter(ephemeral("slow"), &["a"]).await, ["a"]);
        sleep(Duration::from_secs(590)).await;
        assert_eq!(room().await, ["b"]);
        sleep(Duration::from_secs(6)).await;
        assert_eq!(cluster.filter(ephemeral("slow"), &["b"]).await, ["b"]);
        assert_eq!(room().await, ["a"]);
        cluster.cluster.delete(kind::POD, &"ns/slow".into());
        assert_eq!(room().await, ["a", "b"]);

        sleep(Duration::from_secs(6)).await;
        assert_eq!(cluster.filter(ephemeral("bound"), &["a"]).await, ["a"]);
        assert_eq!(cluster.bind("bound", "a").await, "");
        assert_eq!(room().await, ["b"]);
        assert_eq!(cluster.filter(pod("small", 9), &["a"]).await, ["a"], "the bound pod counts once");
    });
}

#[test]
fn an_empty_report_counts_as_no_usage_and_only_a_missing_one_lifts_the_thresholds() {
    let reporting = |metric: Value, time: Timestamp| json!({"kind": "NodeMetric", "metadata": {"name": "n"}, "status": {"updateTime": time, "nodeMetric": metric}});
    with_extender(vec![node("n"), report("n", 60.0), running("old", 40, 600)], async |cluster| {
        for time in [NOW, NOW + Duration::from_secs(400)] {
            cluster.store(reporting(json!({"nodeUsage": {}}), time)).await;
            assert_eq!(cluster.refusal(pod("p", 20)).await, "");
            assert!(cluster.refusal(pod("p", 40)).await.contains("CPU usage"), "34 and 34 cores");
            assert_eq!(cluster.score(pod("p", 20)).await, (49 + 99) / 2);
            sleep(Duration::from_secs(400)).await;
        }
        cluster.store(reporting(Value::Null, NOW + Duration::from_secs(800))).await;
        assert_eq!((cluster.refusal(pod("p", 90)).await, cluster.score(pod("p", 20)).await), (String::new(), json!(0)));
    });
}

#[test]
fn one_round_finds_the_cool_node_among_many_for_a_large_backlog() {
    let names: Vec<_> = (0..300).map(|index| format!("n{index:03}")).collect();
    let condition = json!({"type": "PodScheduled", "status": "False", "message": "the CPU usage threshold"});
    let refused = |index| with(pod(&format!("p{index:04}"), 20), json!({"status": {"conditions": [condition]}}));
    let objects = names.iter().flat_map(|name| [node(name), report(name, 60.0)]).chain((0..5000).map(refused));
    with_extender(objects.collect(), async |cluster| {
        sleep(Duration::from_millis(1100)).await;
        for name in &names {
            store(&cluster.cluster, report(name, if name == "n250" { 30.0 } else { 59.0 }));
        }
        sleep(Duration::from_millis(250)).await;
        assert_eq!(["p0000", "p0001", "p0002"].map(|pod| cluster.is_requeued(pod)), [true, true, false]);
        assert!(cluster.service.synced().0.cache.nodes.changed.len() == 1, "only the cool node is left to check");
    });
}

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(100);

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

#[test]
fn a_probe_times_out_while_the_extenders_lock_is_held() {
    with_extender(Vec::new(), async |cluster| {
        let address = free_address();
        actix::spawn(listen(cluster.service.clone(), address).unwrap());
        actix_web::web::block(move || probe(address, LONG)).await.unwrap().unwrap();
        let held = cluster.service.synced();
        assert_eq!(probe(address, SHORT).unwrap_err().kind(), ErrorKind::TimedOut);
        drop(held);
        probe(address, LONG).unwrap();
    });
}

#[test]
fn the_health_check_fails_only_while_the_actor_or_the_server_hangs() {
    System::new().block_on(async {
        let handle = || Handle::new(Arc::new(MemoryCluster::default()), Clock::paused_at(NOW), Leadership::unopposed());
        let (handle, other, address) = (handle(), handle(), free_address());
        let child = serving(address, &"ns/slo".into());
        let supervisor = Supervisor::start(&handle, vec![child], None, None).unwrap();
        assert_eq!(check_health(&handle, LONG).await, Ok(()), "it is still syncing");
        let ready = async {
            while !supervisor.tree().await.unwrap().unready.is_empty() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(LONG, ready).await.unwrap();
        assert_eq!(check_health(&handle, LONG).await, Ok(()));

        let (release, released) = std::sync::mpsc::channel::<()>();
        assert!(supervisor.run_in(crate::NAME, move || released.recv().unwrap()).await);
        assert!(check_health(&handle, SHORT).await.is_err());
        release.send(()).unwrap();
        assert_eq!(check_health(&handle, LONG).await, Ok(()));

        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        Supervisor::start(&other, Vec::new(), None, None).unwrap();
        other.shared::<crate::health::Served>().0.set(silent.local_addr().unwrap()).unwrap();
        assert_eq!(check_health(&other, SHORT).await, Err("the extender's server does not answer"));
    });
}
