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
fn reports_with_no_usage_leave_the_amounts_for_the_degrade_time_with_or_without_a_restart() {
    for (usage, restarts) in
        [(json!(null), false), (json!({"nodeUsage": {"resources": null}, "systemUsage": {"resources": null}}), true)]
    {
        world(&[], [], async |world| {
            let empty = |time| report("2", time).with(json!({"status": {"nodeMetric": usage}}));
            let restarted = if restarts { Some(world.restart([empty(START)]).await) } else { None };
            let world = restarted.as_ref().unwrap_or(world);
            for _ in 0..14 {
                world.pass(60).await;
                world.apply(empty(world.now())).await;
            }
            assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
            world.pass(61).await;
            assert_eq!(world.allocatable(BATCH_CPU), None);
            assert!(world.events("LendingStopped").concat().contains("koordlet has reported no usage"));
        });
    }
}

#[test]
fn a_deleted_config_map_ends_lending_after_fifteen_minutes_with_or_without_a_restart() {
    for restarts in [false, true] {
        world(&[], [], async |world| {
            world.0.cluster.delete(kind::CONFIG_MAP, &"koordinator-system/slo-controller-config".into());
            let restarted = if restarts { Some(world.restart([]).await) } else { None };
            let world = restarted.as_ref().unwrap_or(world);
            world.pass(14 * 60).await;
            world.apply(report("2", world.now())).await;
            assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
            assert!(world.events("SLOCfgDeleted").concat().contains("are kept for 15 minutes"));
            world.pass(61).await;
            assert_eq!(world.allocatable(BATCH_CPU), None);
        });
    }
}

#[test]
fn a_report_dated_ahead_counts_from_when_it_arrived() {
    world(&[], [report("2", START + Duration::from_secs(5 * 3600))], async |world| {
        world.pass(15 * 60 + 1).await;
        assert_eq!(world.allocatable(BATCH_CPU), None);
        assert!(world.events("ClockSkew").concat().contains("about 5 h ahead"));
    });
}

#[test]
fn an_agent_whose_clock_is_behind_is_named() {
    world(&[], [], async |world| {
        for _ in 0..2 {
            world.pass(60).await;
            world.apply(report("2", world.now() - Duration::from_secs(3600))).await;
        }
        assert!(world.events("ClockSkew").concat().contains("about 1 h behind"));
    });
}

#[test]
fn an_old_report_from_a_restore_or_a_stalled_watch_is_no_clock_skew() {
    let minutes = |count: u64| Duration::from_secs(60 * count);
    for dates in [vec![START - minutes(60)], vec![START + minutes(1), START + minutes(2), START + minutes(3)]] {
        world(&[], [], async |world| {
            world.pass(10 * 60).await;
            for date in dates {
                world.apply(report("2", date)).await;
                world.pass(1).await;
            }
            world.pass(20 * 60).await;
            assert_eq!((world.events("ClockSkew").len(), world.events("LendingStopped").len()), (0, 1));
        });
    }
}

#[test]
fn a_node_that_stops_or_resumes_lending_says_why_once() {
    world(&[], [], async |world| {
        assert_eq!(world.events("LendingResumed"), [""; 0]);
        world.pass(20 * 60).await;
        world.apply(report("2", world.now())).await;
        world.pass(60).await;
        world.apply(objects::slo_config(json!({}))).await;
        assert_eq!(
            world.events("LendingStopped"),
            [
                "n1 stopped lending: its NodeMetric is older than degradeTimeMinutes (15)",
                "n1 stopped lending: colocation is off for it"
            ]
        );
        assert_eq!(world.events("LendingResumed"), ["n1 now lends: its NodeMetric has a recent report"]);
    });
}

#[test]
fn the_write_threshold_holds_while_third_parties_take_all_that_is_lent() {
    let taken = json!({"allocations": [{"priority": "koord-batch", "resources": {BATCH_CPU: "100k", "kubernetes.io/batch-memory": "100Gi"}}]});
    world(&[], [node().annotation("node.koordinator.sh/thirdPartyAllocations", &taken.to_string())], async |world| {
        world.0.take_writes();
        for minute in 1..=30 {
            world.pass(60).await;
            world.apply(report(&format!("{}m", 2000 + minute), world.now())).await;
        }
        let writes = world.0.take_writes().into_iter().filter(|(_, written)| written.kind == kind::NODE).count();
        assert!((5..=6).contains(&writes), "{writes} writes, where one is due every five minutes");
    });
}

#[test]
fn the_kubelets_reserve_comes_from_the_allocatable_before_amplification() {
    let amplified = node().with(json!({"status": {"allocatable": {"cpu": "180"}}}));
    world(&[], [amplified.annotation("node.koordinator.sh/raw-allocatable", r#"{"cpu":"90"}"#)], async |world| {
        assert_eq!(world.allocatable(BATCH_CPU), Some(50_000));
    });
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
fn a_report_is_decided_without_the_pods_that_arrive_after_it() {
    world(&[], [], async |world| {
        world.apply(report("2010m", START)).await;
        world.apply(objects::pod("default", "late", "n1", objects::amounts("30", "1Gi"))).await;
        world.pass(1).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
    });
}
