//! The gain and the risk that `replay`, the backtest and `plan` report.

use std::fs;

use headroom_harness::objects::{self, With};
use headroom_model::names;
use serde_json::{Value, json};

use super::{
    events::{at, node, recording, report, settings, timed},
    replay,
};
use crate::ran::{Ran, command};

/// Ten hours with a verdict. The system uses 10 cores of 100, and 20 at minute 300.
fn one_spike() -> impl Iterator<Item = (i64, Value)> {
    (5..=655).step_by(5).map(|minute| (minute, report(if minute == 300 { "20" } else { "10" }, minute)))
}

fn batch_pod(cores: i64) -> Value {
    let requests = json!({names::BATCH_CPU: (cores * 1000).to_string()});
    objects::pod("default", "job", "n", requests).with(json!({"spec": {"priority": 5000}}))
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64) {
    assert!(figure.as_f64().is_some_and(|figure| (figure - expected).abs() < 1e-3), "{figure} is not {expected}");
}

fn with_file(settings: &Value, arguments: &str, input: String) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("new.json"), settings.to_string()).unwrap();
    Ran::with_input(command(arguments).current_dir(&folder), input)
}

#[test]
fn the_hour_before_a_spike_is_an_overrun_and_a_cut() {
    let input = timed([(0, batch_pod(45))].into_iter().chain(one_spike()));
    let summary = replay(&["-", "-o", "json"], &input).json()["summary"].take();
    let risk = &summary["risk"];
    // 50 cores lent and 20 used pass 65, and the amount then falls to 40 for five minutes.
    assert_near(&risk["scoredNodeHours"], 10.0);
    assert_near(&risk["overrunPercent"]["cpu"], 10.0);
    assert_near(&risk["overrunPercent"]["memory"], 0.0);
    assert_near(&risk["cutPercent"]["cpu"], 10.0);
    assert_near(&risk["overcommittedPercent"]["cpu"], 100.0 * 5.0 / 655.0);
    assert_eq!((&risk["worstNodes"][0]["node"], &summary["actual"]), (&json!("n"), &Value::Null));
    replay(&["-", "--warm-up", "270m"], input).assert_line("Overrun 9.09% 0.00%");
}

#[test]
fn a_backtest_shows_the_risk_of_a_threshold_and_follows_the_line() {
    let risk = |candidate| {
        with_file(&candidate, "replay - --with new.json -o json", timed(one_spike())).json()["candidate"]["risk"].take()
    };
    let typo = risk(settings(json!({"cpuReclaimThresholdPercent": 750, "memoryReclaimThresholdPercent": 0})));
    assert_near(&typo["overrunPercent"]["cpu"], 10.0);
    assert_near(&typo["usablePercent"]["cpu"], 55.0 - 10.0 / 120.0);
    let line = json!({"resource-threshold-config": r#"{"clusterStrategy": {"cpuSuppressThresholdPercent": 70}}"#});
    assert_near(&risk(settings(json!({})).with(json!({"data": line})))["overrunPercent"]["cpu"], 0.0);
}

#[test]
fn gain_counts_requests_and_usage_and_keeps_a_managers_writes_apart() {
    let usage = |name, class, cpu| objects::pod_usage("default", name, cpu, "0").with(json!({"priority": class}));
    let pods = json!({"status": {"podsMetric": [usage("job", "koord-batch", "20"), usage("mid", "koord-mid", "10")]}});
    let lending = |cpu| node().with(json!({"status": {"allocatable": {names::BATCH_CPU: cpu}}}));
    let finished = batch_pod(30).with(json!({"status": {"phase": "Succeeded"}}));
    let mut changes = Vec::from_iter((0..=120).step_by(10).map(|at| (at, report("10", at).with(pods.clone()))));
    changes.extend([(0, batch_pod(30)), (30, lending("8000")), (90, lending("0")), (60, finished)]);
    changes.sort_by_key(|(minute, _)| *minute);
    let input = timed(changes);

    let summary = replay(&["-", "-o", "json"], &input).json()["summary"].take();
    let gain = &summary["gain"];
    for (figure, expected) in [("offered", 80.0), ("requested", 30.0), ("used", 40.0)] {
        assert_near(&gain["batch"][figure]["cpu"], expected);
    }
    assert_near(&gain["mid"]["used"]["cpu"], 20.0);
    assert_near(&gain["utilisationPercent"]["cpu"], 40.0);
    assert_near(&gain["utilisationWithoutPercent"]["cpu"], 10.0);
    assert_near(&summary["actual"]["gain"]["batch"]["offered"]["cpu"], 8.0);
    let text = replay(&["-"], input);
    text.assert_line("Batch offered, actual 8.0 0.0");
    text.assert_line("Batch offered, simulated 80.0 110");
}

#[test]
fn a_gap_is_neither_zero_usage_nor_time_lent() {
    let silent = replay(&["-", "-o", "json"], timed([(600, report("10", 600))])).json()["summary"].take();
    assert_near(&silent["gain"]["utilisationPercent"]["cpu"], 10.0);
    assert_eq!(silent["risk"]["overrunPercent"], Value::Null);

    let twelve_minutes = |start, cores| {
        let objects = [settings(json!({})), node(), batch_pod(5), report(cores, start)];
        let lines = objects.map(|it| format!("{}\n", json!({"type": "ADDED", "time": at(start), "object": it})));
        recording(2, &lines.concat(), start + 12)
    };
    let input = twelve_minutes(0, "10") + &twelve_minutes(1440, "30");
    let run = with_file(&settings(json!({})), "replay - --with new.json -o json", input).json();
    for run in [&run["recorded"], &run["candidate"]] {
        assert_near(&run["mean"]["batch"]["cpu"], 40_000.0);
        assert_near(&run["gain"]["batch"]["offered"]["cpu"], 16.0);
        assert_near(&run["gain"]["batch"]["requested"]["cpu"], 2.0);
    }
}

#[test]
fn a_plan_lists_the_nodes_that_would_lend_past_their_line() {
    let plan = |percent, format| {
        let arguments = format!("plan -f new.json --from - -o {format}");
        with_file(&settings(json!({"cpuReclaimThresholdPercent": percent})), &arguments, timed([]))
    };
    assert_eq!(plan(65, "json").json()["pastLine"], json!([]));
    let listed = json!([{"node": "n", "resource": "cpu", "usage": 10_000, "lent": 56_000, "line": 65_000}]);
    assert_eq!(plan(66, "json").json()["pastLine"], listed);
    plan(66, "text").assert_line("n cpu 10 56 65");
}
