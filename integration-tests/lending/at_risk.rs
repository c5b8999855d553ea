//! What a node lends under `overrunRiskPercent`.

use super::*;

/// What `n1` lends with no history, and these objects.
fn lent_at_first(objects: impl IntoIterator<Item = Value>) -> i64 {
    let mut lent = None;
    world(&[], [at_risk(1.0)].into_iter().chain(objects), async |world| lent = world.allocatable(BATCH_CPU));
    lent.unwrap()
}

#[test]
fn a_calm_node_starts_with_care_and_comes_to_lend_nearly_up_to_its_line_with_few_writes() {
    world(&[], [at_risk(1.0)], async |world| {
        assert!(world.allocatable(BATCH_CPU) < Some(45_000));
        world.report_for(24, |number| 2 + number % 2).await;
        world.writes();
        world.report_for(12, |number| 2 + number % 2).await;
        assert!(
            (52_000..57_000).contains(&world.allocatable(BATCH_CPU).unwrap()),
            "{:?}",
            world.allocatable(BATCH_CPU)
        );
        assert!(world.writes().len() <= 10);

        world.apply(enabled()).await;
        world.pass(301).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(57_000), "without the setting, the formula alone applies");
    });
}

#[test]
fn a_lower_risk_lends_less_at_once() {
    world(&[], [at_risk(5.0)], async |world| {
        world.report_for(3, |_| 2).await;
        let before = world.allocatable(BATCH_CPU).unwrap();
        world.apply(at_risk(0.2)).await;
        assert!(world.allocatable(BATCH_CPU).unwrap() < before - 5000);
    });
}

#[test]
fn new_pods_reservations_policies_and_caps_keep_their_meaning() {
    let plain = lent_at_first([]);
    let web = || objects::pod("default", "web", "n1", json!({"cpu": "10"}));
    let idle =
        || report("2", START).with(json!({"status": {"podsMetric": [objects::pod_usage("default", "web", "0", "0")]}}));
    let strategy =
        |strategy: Value| node().annotation("node.koordinator.sh/colocation-strategy", &strategy.to_string());
    for (objects, expected) in [
        (vec![web()], plain - 10_000),
        (vec![web(), idle()], plain),
        (vec![web(), idle(), strategy(json!({"cpuCalculatePolicy": "maxUsageRequest"}))], plain - 10_000),
        (vec![node().annotation("node.koordinator.sh/reservation", r#"{"resources":{"cpu":"12"}}"#)], plain - 10_000),
        (vec![strategy(json!({"batchCPUThresholdPercent": 5}))], 5000),
    ] {
        let lent = lent_at_first(objects.clone());
        assert!(lent.abs_diff(expected) <= 1, "{lent}, not {expected}, with {objects:?}");
    }
}

#[test]
fn zones_share_the_margin_and_a_normalized_amount_is_written_once() {
    let resources = json!([{"name": "cpu", "allocatable": "50"}, {"name": "memory", "allocatable": "50Gi"}]);
    let topology = objects::object(kind::TOPOLOGY, "", "n1")
        .annotation("node.koordinator.sh/cpu-basic-info", r#"{"cpuModel": "fast"}"#)
        .with(json!({"zones": (["node-0", "node-1"].map(|name| json!({"name": name, "resources": resources})))}));
    let settings = objects::slo_config(json!({
        "colocation-config": {"enable": true, "overrunRiskPercent": 1},
        "cpu-normalization-config": {"enable": true, "defaultRatio": 1.37},
    }));
    let expected = (lent_at_first([]) as f64 * 1.37).ceil() as i64;
    world(&[], [topology, settings], async |world| {
        assert_eq!(world.allocatable(BATCH_CPU), Some(expected));
        let zone = &world.get(kind::TOPOLOGY)["zones"][1]["resources"];
        let in_zone = zone.as_array().unwrap().iter().find(|resource| resource["name"] == BATCH_CPU).unwrap();
        assert!(units(&in_zone["allocatable"]).abs_diff(expected / 2) <= 2, "{in_zone}");
        world.writes();
        world.report_for(1, |_| 2).await;
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_risk_of_zero_is_refused_with_its_range() {
    world(&[], [], async |world| {
        world.apply(at_risk(0.0)).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
        assert!(
            world.warnings().contains("overrunRiskPercent") && world.warnings().contains("above 0"),
            "{}",
            world.warnings()
        );
    });
}
