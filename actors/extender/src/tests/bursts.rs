//! Pods between filter, bind and the watch, and the sample of nodes.

use tokio::time::Instant;

use super::*;
use crate::extender::BIND_WAIT;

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
fn the_search_takes_a_rotating_sample_and_finds_the_one_cool_node_among_many() {
    let names: Vec<_> = (0..300).map(|index| format!("n{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    with_extender(names.iter().flat_map(|name| [node(name), report(name, 60.0)]).collect(), async |cluster| {
        let spread = json!({"spec": {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}});
        let sample = async || cluster.filter(with(pod("p", 1), spread.clone()), &names).await;
        let samples = [sample().await, sample().await];
        assert_eq!(samples.each_ref().map(Vec::len), [144, 144]);
        assert!(samples[0].iter().all(|name| !samples[1].contains(name)));
        cluster.store(report("n250", 0.0)).await;
        assert_eq!(cluster.filter(pod("p", 20), &names).await, ["n250"]);
    });
}

#[test]
fn a_pod_with_no_preference_gets_a_hundred_nodes_with_the_coolest_some_of_the_busiest_and_one_of_each_group() {
    // Of 400 nodes the sample is 188, which here is all that are offered. Every second one is busier than all others.
    let names: Vec<_> = (0..400).map(|index| format!("n{index:03}")).collect();
    let cores = |index: usize| if index % 2 == 1 { 60.0 } else { index as f64 / 5.0 };
    let objects = names.iter().enumerate().flat_map(|(index, name)| [node(name), report(name, cores(index))]);
    let offered: Vec<_> = names[..188].iter().map(String::as_str).collect();
    with_extender(objects.collect(), async |cluster| {
        fastrand::seed(1);
        let passed = async |spec| cluster.filter(with(pod("p", 1), json!({"spec": spec})), &offered).await;
        let required = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}});
        let must_spread = json!([{"whenUnsatisfiable": "DoNotSchedule"}]);
        let short = passed(json!({"affinity": required, "topologySpreadConstraints": must_spread})).await;
        assert_eq!(short.len(), 100);
        assert!(names[..80].iter().step_by(2).all(|coolest| short.contains(coolest)), "{short:?}");
        assert!(names[1..].iter().step_by(2).filter(|busiest| short.contains(busiest)).count() >= 15, "{short:?}");

        for kind in ["nodeAffinity", "podAffinity", "podAntiAffinity"] {
            let affinity = json!({kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}});
            assert_eq!(passed(json!({"affinity": affinity})).await, offered, "{kind}");
        }
        assert_eq!(passed(json!({"resourceClaims": [{"name": "gpu"}]})).await, offered);
        let whole = cluster.call("filter-whole", json!({"Pod": cluster.pod("p"), "NodeNames": offered})).await;
        assert_eq!(whole["NodeNames"].as_array().map(Vec::len), Some(188));

        // `n001` and `n003` are the busiest. `n186` is too busy to stay by its score, but the best of its group.
        let tainted = json!({"spec": {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}});
        cluster.store(with(node("n001"), json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "b"}}}))).await;
        cluster.store(with(node("n003"), tainted.clone())).await;
        cluster.store(with(node("n186"), tainted)).await;
        for _ in 0..10 {
            let short = passed(json!({})).await;
            assert!(short.len() <= 102 && ["n001", "n186"].iter().all(|name| short.contains(&name.to_string())));
        }
    });
}
