//! The usage history through restarts, failovers and replays.

use headroom_harness::{ControlPlane, eventually, eventually_eq, headroom, within};
use headroom_model::names::HISTORY_ANNOTATION;

use super::*;
use crate::ran::{Ran, command};

/// The NodeSLO of `n1` after 30 calm hours that end at `end`.
fn learned_until(end: Timestamp) -> Value {
    let (cluster, start) = (Arc::new(MemoryCluster::default()), end - Duration::from_secs(30 * 3600));
    [node(), report("2", start), at_risk(1.0), node_slo()].into_iter().for_each(|object| put(&cluster, object));
    let learn = async {
        let world = World::start(&[], cluster, start).await;
        world.report_for(30, |_| 2).await;
        let saves = world.writes().into_iter().filter(|kind| *kind == "NodeSLO").count();
        assert!((5..=10).contains(&saves), "{saves} writes of the history");
        world.get(kind::NODE_SLO)["metadata"]["annotations"][HISTORY_ANNOTATION].clone()
    };
    node_slo().annotation(HISTORY_ANNOTATION, in_virtual_time(learn).unwrap().as_str().unwrap())
}

#[test]
fn killing_the_leader_and_restarting_both_replicas_changes_no_amount() {
    let plane = ControlPlane::borrow();
    for object in [node(), at_risk(1.0), learned_until(Timestamp::now()), report("2", Timestamp::now())] {
        plane.apply(&object);
    }
    let lent = |resource: &str| plane.get("Node/n1")["status"]["allocatable"].get(resource).map(units);
    let mut first = headroom!(&plane).leader_election().start();
    let learned = eventually("the node lends", || lent(BATCH_CPU));
    let mut second = headroom!(&plane).leader_election().start();
    assert!(learned > 52_000, "{learned}");

    // Mid CPU follows the report, which shows that a leader has decided it. The usage varies a little too.
    let stays_after_a_report = |mid_cores: i64| {
        let reclaimable = json!({"resource": {"resources": objects::amounts(&mid_cores.to_string(), "0")}});
        let report = report(&format!("{}m", 2000 + 10 * mid_cores), Timestamp::now());
        plane.apply(&report.with(json!({"status": {"prodReclaimableMetric": reclaimable}})));
        within(Duration::from_secs(120), "a leader writes", || lent("kubernetes.io/mid-cpu") == Some(1000 * mid_cores));
        assert_eq!(lent(BATCH_CPU), Some(learned));
    };
    first.kill();
    stays_after_a_report(1);
    assert!(second.terminate().success());
    first.restart();
    second.restart();
    stays_after_a_report(2);

    // Without the history, a restart does cut the amount.
    second.terminate();
    first.terminate();
    plane.patch("NodeSLO/n1", &json!({"metadata": {"annotations": {HISTORY_ANNOTATION: null}}}));
    first.restart();
    eventually_eq("it starts anew", true, || lent(BATCH_CPU) < Some(45_000));
}

#[test]
fn a_restart_raises_nothing_until_it_has_seen_an_hour() {
    world(&[], [at_risk(1.0), learned_until(START)], async |world| {
        world.report_for(1, |_| 20).await;
        let (cut, world) = (world.allocatable(BATCH_CPU), world.restart([report("2", world.now())]).await);
        for _ in 0..11 {
            world.pass(300).await;
            world.apply(report("2", world.now())).await;
            assert_eq!(world.allocatable(BATCH_CPU), cut);
        }
        world.report_for(1, |_| 2).await;
        assert!(world.allocatable(BATCH_CPU) > cut);
    });
}

#[test]
fn a_damaged_history_counts_as_none_and_is_named_and_replaced() {
    world(&[], [at_risk(1.0), node_slo().annotation(HISTORY_ANNOTATION, r#"{"version": 7}"#)], async |world| {
        assert!((1..45_000).contains(&world.allocatable(BATCH_CPU).unwrap()));
        assert!(world.warnings().contains("usage-history: its version is not 1"), "{}", world.warnings());
        let stored = &world.get(kind::NODE_SLO)["metadata"]["annotations"][HISTORY_ANNOTATION];
        assert!(stored.as_str().unwrap().starts_with(r#"{"version":1,"#));
    });
}

#[test]
fn without_the_setting_no_history_is_stored() {
    world(&[], [node_slo()], async |world| {
        world.report_for(2, |_| 2).await;
        assert_eq!(world.writes(), ["Node"]);
    });
}

/// The writes of `headroom replay` on twelve hours of reports.
fn replay(slo: Value, cores: impl Fn(u64) -> u64) -> Vec<Value> {
    let time = |number: u64| START + Duration::from_secs(300 * number);
    let event = |number, object| json!({"type": "ADDED", "time": time(number), "object": object}).to_string() + "\n";
    let opening = [at_risk(1.0), node(), slo].map(|object| event(0, object));
    let reports = (0..144).map(|number| event(number, report(&cores(number).to_string(), time(number))));
    let ran = Ran::with_input(&mut command("replay - -o json"), opening.into_iter().chain(reports).collect::<String>());
    ran.json()["writes"].as_array().unwrap().clone()
}

#[test]
fn changing_the_future_changes_no_earlier_write() {
    let usual = |number| 2 + number * number % 7;
    let [one, again] = [(); 2].map(|()| replay(node_slo(), usual));
    let other = replay(node_slo(), |number| if number < 96 { usual(number) } else { 30 });
    let fork = START + Duration::from_secs(8 * 3600);
    let is_earlier = |write: &Value| write["time"].as_str().unwrap().parse::<Timestamp>().unwrap() < fork;
    let [earlier, also_earlier] = [&one, &other].map(|writes| &writes[..writes.partition_point(is_earlier)]);
    assert!(earlier.len() > 8 && one != other);
    assert_eq!((earlier, &one), (also_earlier, &again));
}

#[test]
fn a_replay_starts_from_the_recorded_history() {
    let writes = replay(learned_until(START), |_| 2);
    let first = writes.iter().find(|write| write["kind"] == "Node").unwrap();
    assert!(units(&first["body"]["status"]["allocatable"][BATCH_CPU]) > 52_000, "{first}");
}

#[test]
fn a_plan_of_another_risk_starts_from_the_stored_history() {
    let planned = |percent| {
        let mut plan = command("plan -f - --from integration-tests/recordings/at-risk.jsonl");
        let thresholds = json!({"cpuReclaimThresholdPercent": 65, "memoryReclaimThresholdPercent": 70});
        let config = thresholds.with(json!({"enable": true, "overrunRiskPercent": percent}));
        Ran::with_input(&mut plan, objects::slo_config(json!({"colocation-config": config})).to_string())
    };
    planned(1.0).assert_line("0 of 1 node would lend other amounts");
    planned(0.1).assert_line("web-1 24.4 -> 22.4");
}
