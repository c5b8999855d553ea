//! When amounts are written, held back and withdrawn.

use super::*;

#[test]
fn a_silent_node_is_withdrawn_on_time_and_lends_again_when_it_reports() {
    world(&[], [], async |world| {
        world.pass(15 * 60 - 1).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
        world.pass(2).await;
        assert_eq!((world.allocatable(BATCH_CPU), world.allocatable("kubernetes.io/mid-cpu")), (None, None));
        world.apply(report("3", world.now())).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(57_000));
    });
}

#[test]
fn a_report_with_a_time_but_no_usage_is_no_report() {
    for usage in [json!(null), json!({"nodeUsage": null, "systemUsage": {"resources": null}})] {
        world(&[], [], async |world| {
            world.apply(report("2", START).with(json!({"status": {"nodeMetric": usage}}))).await;
            assert_eq!(world.allocatable(BATCH_CPU), None);
        });
    }
}

#[test]
fn a_start_that_finds_most_agents_silent_gives_them_two_report_intervals() {
    let others = |time| ["a", "b", "c"].map(|name| report("2", time).with(json!({"metadata": {"name": name}})));
    world(
        &[],
        ["a", "b", "c"].map(|name| objects::node(name, "100", "100Gi")).into_iter().chain(others(START)),
        async |world| {
            let long_ago = Timestamp::UNIX_EPOCH;
            let world = world.restart(others(long_ago).into_iter().chain([report("2", long_ago)])).await;
            world.pass(119).await;
            for report in others(world.now()) {
                world.apply(report).await;
            }
            assert_eq!(world.writes(), [""; 0]);
            world.pass(2).await;
            assert_eq!((world.writes(), world.allocatable(BATCH_CPU)), (vec!["Node"], None));
        },
    );
}

#[test]
fn a_small_change_waits_for_the_time_threshold_and_a_large_one_does_not() {
    world(&[], [], async |world| {
        assert_eq!(world.writes(), ["Node"]);
        world.apply(report("4", START)).await;
        world.pass(299).await;
        assert_eq!(world.writes(), [""; 0]);
        world.pass(2).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(56_000));
        world.apply(report("20", world.now())).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(40_000));
        assert_eq!(world.writes(), ["Node", "Node"]);
    });
}

#[test]
fn a_pod_counts_from_the_next_report_on() {
    world(&[], [], async |world| {
        world.apply(objects::pod("default", "web", "n1", json!({"cpu": "20"}))).await;
        world.pass(30).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
        world.apply(report("2", world.now())).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(38_000));
    });
}

#[test]
fn a_restart_writes_nothing_that_is_already_right() {
    world(&[], [], async |world| {
        let world = world.restart([]).await;
        world.pass(800).await;
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn small_changes_found_at_start_up_are_spread_out() {
    let names = || (0..40).map(|index| format!("m{index}"));
    let reports = |cores| names().map(move |name| report(cores, START).with(json!({"metadata": {"name": name}})));
    world(&[], names().map(|name| objects::node(&name, "100", "100Gi")).chain(reports("2")), async |world| {
        let world = world.restart(reports("3")).await;
        world.pass(400).await;
        let seconds: Vec<_> =
            world.0.take_writes().iter().map(|(time, _)| time.duration_since(START).as_secs()).collect();
        assert_eq!(seconds.len(), 40);
        assert!(seconds[0] >= 300 && seconds[39] - seconds[0] > 45 && seconds[39] <= 375, "{seconds:?}");
    });
}

#[test]
fn after_a_restart_on_a_broken_key_the_amounts_stay_until_the_report_is_stale() {
    world(&[], [], async |world| {
        let broken = objects::slo_config(json!({"colocation-config": "{"}));
        let world = world.restart([broken, report("30", START)]).await;
        world.pass(14 * 60).await;
        assert_eq!(world.writes(), [""; 0]);
        world.pass(61).await;
        assert_eq!(world.allocatable(BATCH_CPU), None);
    });
}

#[test]
fn in_virtual_time_a_routine_report_is_not_judged_by_the_pods_that_follow_it() {
    world(&[], [], async |world| {
        world.apply(report("2010m", START)).await;
        world.apply(objects::pod("default", "late", "n1", objects::amounts("30", "1Gi"))).await;
        world.pass(1).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
    });
}
