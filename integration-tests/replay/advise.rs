//! `headroom advise`.

use std::fs;

use headroom_harness::objects::{self, With};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::events::at;
use crate::ran::{Ran, command};

/// Nodes of 100 cores and 100Gi that report every `step` minutes. `cores` gives a node's usage at a minute.
fn history(
    config: Option<Value>,
    nodes: &[Value],
    hours: i64,
    step: usize,
    mut cores: impl FnMut(&str, i64) -> f64,
) -> String {
    let mut objects = Vec::from_iter(config.into_iter().chain(nodes.iter().cloned()).map(|object| (0, object)));
    for minute in (0..=hours * 60).step_by(step) {
        for name in nodes.iter().map(|node| node["metadata"]["name"].as_str().unwrap()) {
            let report = objects::report(name, &format!("{:.1}", cores(name, minute)), "10Gi");
            objects.push((minute, report.with(json!({"status": {"updateTime": at(minute)}}))));
        }
    }
    let line = |(minute, object)| format!("{}\n", json!({"type": "MODIFIED", "time": at(minute), "object": object}));
    objects.into_iter().map(line).collect()
}

fn node(name: &str) -> Value {
    objects::node(name, "100", "100Gi").label("pool", name)
}

fn rule(name: &str) -> Value {
    json!({"name": name, "nodeSelector": {"matchLabels": {"pool": name}}})
}

fn config(colocation: Value) -> Option<Value> {
    Some(objects::slo_config(json!({"colocation-config": colocation})))
}

/// Usage is 10 cores, and `height` more once in every two hours.
fn bursts(height: f64, minute: i64) -> f64 {
    if minute % 120 == 60 { 10.0 + height } else { 10.0 }
}

fn run(folder: &TempDir, arguments: &str, input: &str) -> Ran {
    Ran::with_input(command(arguments).current_dir(folder), input)
}

fn advise(input: &str) -> Value {
    run(&TempDir::new().unwrap(), "advise --from - -o json", input).json()
}

fn advised_thresholds(advice: &Value) -> Value {
    let rules = advice["rules"].as_array().unwrap().iter();
    rules.map(|rule| (rule["name"].as_str().unwrap(), rule["advised"]["cpu"]["thresholds"].clone())).collect()
}

#[test]
fn each_rule_gets_the_threshold_that_its_own_bursts_allow_and_nothing_else_changes() {
    let rules =
        [rule("bursty").with(json!({"CPUReclaimThresholdPercent": 90})), rule("off").with(json!({"enable": false}))];
    let today = config(json!({"enable": true, "degradeTimeMinutes": 20, "nodeConfigs": rules}));
    let today = today.map(|it| it.with(json!({"data": {"cpu-burst-config": "{}", "theirs": "a: b\n", "blanked": ""}})));
    let pinned = node("pinned").label("node.koordinator.sh/cpu-reclaim-ratio", "0.3");
    let nodes = [node("calm"), node("bursty"), node("off"), pinned];
    let input = history(today, &nodes, 12, 10, |name, minute| bursts(if name == "calm" { 2.0 } else { 20.0 }, minute));
    let advice = advise(&input);
    // The line is 65. The node that has its own threshold must not hold back the cluster's.
    assert_eq!(advised_thresholds(&advice), json!({"(cluster)": [30, 63], "bursty": [45, 45], "off": null}));
    assert_eq!(advice["rules"][1]["today"]["cpu"]["thresholds"], json!([90, 90]));
    assert!(advice["rules"][1]["today"]["cpu"]["overrunPercent"].as_f64().unwrap() > 30.0);
    assert_eq!(advice["total"]["advised"]["cpu"]["overrunPercent"], 0.0);

    let saved: Value = serde_saphyr::from_str(advice["configMap"].as_str().unwrap()).unwrap();
    let colocation: Value = serde_json::from_str(saved["data"]["colocation-config"].as_str().unwrap()).unwrap();
    let thresholds = |cpu| json!({"cpuReclaimThresholdPercent": cpu, "memoryReclaimThresholdPercent": 70});
    let rules = [rule("bursty").with(thresholds(45)), rules[1].clone()];
    assert_eq!(
        colocation,
        thresholds(63).with(json!({"enable": true, "degradeTimeMinutes": 20, "nodeConfigs": rules}))
    );
    let others = saved["data"].clone().with(json!({"colocation-config": null}));
    assert_eq!(others, json!({"cpu-burst-config": "{}", "theirs": "a: b\n"}));
    assert!(advice["warnings"].to_string().contains("copy them into the ConfigMap: blanked"), "{advice}");
}

#[test]
fn the_later_part_does_not_sway_the_choice_and_is_what_is_reported() {
    let usage = |_: &str, minute| bursts(if minute > 60 * 60 { 30.0 } else { 5.0 }, minute);
    let advice = advise(&history(None, &[node("n")], 80, 15, usage));
    assert_eq!(advised_thresholds(&advice), json!({"(cluster)": [60, 60]}));
    assert_eq!(advice["total"]["today"]["cpu"]["thresholds"], Value::Null, "with no ConfigMap, colocation is off");
    assert!(advice["total"]["advised"]["cpu"]["overrunPercent"].as_f64().unwrap() > 30.0);
    let warnings = advice["warnings"].to_string();
    assert!(warnings.contains("in the later part (cluster) overran"), "{warnings}");
    assert!(warnings.contains("too little history for a risk of 1%: 56 node-hours, of the 300 needed"), "{warnings}");
}

#[test]
fn a_backtest_of_the_saved_config_map_gives_the_advised_figures() {
    let (folder, mut random, mut usage) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(3), 25.0);
    // Small changes are written less often than reports come, and never at the very instant of one.
    let today = config(json!({"enable": true, "updateTimeThresholdSeconds": 307}));
    let input = history(today, &[node("n")], 16, 2, |_, _| {
        usage = 25.0 + 0.9 * (usage - 25.0) + 4.0 * (random.f64() - 0.5);
        usage
    });
    let advice = run(&folder, "advise --from - --risk 20% --save new.yaml -o json", &input).json();
    let split = advice["split"].as_str().unwrap().parse::<Timestamp>().unwrap().duration_since(at(0)).as_secs();
    let backtest = run(&folder, &format!("replay - --with new.yaml --warm-up {split}s -o json"), &input).json();
    for (ours, theirs) in [("today", "recorded"), ("advised", "candidate")] {
        for (figure, same, within) in
            [("overrunPercent", "overrunPercent", 0.7), ("lentPercent", "usablePercent", 0.05)]
        {
            let pair = [&advice["total"][ours]["cpu"][figure], &backtest[theirs]["risk"][same]["cpu"]];
            let [ours, theirs] = pair.map(|it| it.as_f64().unwrap());
            assert!(theirs > 3.0 && (ours - theirs).abs() <= within, "{figure}: {ours} and {theirs}");
        }
    }
}

#[test]
fn learned_margins_are_tried_as_the_operator_would_learn_them() {
    let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(5));
    let usage = Vec::from_iter((0..=240).map(|_| 20.0 + 12.0 * random.f64().powi(4)));
    let input = |colocation| history(config(colocation), &[node("n")], 40, 10, |_, minute| usage[minute as usize / 10]);
    let fixed = input(json!({"enable": true}));
    let advice = run(&folder, "advise --from - --risk 10 --learned --save new.yaml -o json", &fixed).json();
    let saved: Value = serde_saphyr::from_str(advice["configMap"].as_str().unwrap()).unwrap();
    let saved: Value = serde_json::from_str(saved["data"]["colocation-config"].as_str().unwrap()).unwrap();
    let lines = json!({"enable": true, "cpuReclaimThresholdPercent": 65, "memoryReclaimThresholdPercent": 70});
    assert_eq!(saved, lines.with(json!({"overrunRiskPercent": 10.0})));

    let split = advice["split"].as_str().unwrap().parse::<Timestamp>().unwrap().duration_since(at(0)).as_secs();
    let backtest = run(&folder, &format!("replay - --with new.yaml --warm-up {split}s -o json"), &fixed).json();
    let (learned, risk) = (&advice["total"]["learned"]["cpu"], &backtest["candidate"]["risk"]);
    for (figure, same, within) in [("overrunPercent", "overrunPercent", 1.5), ("lentPercent", "usablePercent", 0.1)] {
        let [ours, theirs] = [&learned[figure], &risk[same]["cpu"]].map(|it| it.as_f64().unwrap());
        assert!((ours - theirs).abs() <= within, "{figure}: {ours} and {theirs}");
    }
    assert!(risk["overrunPercent"]["cpu"].as_f64() < backtest["recorded"]["risk"]["overrunPercent"]["cpu"].as_f64());

    // Once that is applied it is today's setting, and fixed thresholds must take it away again.
    let later = advise(&input(saved));
    assert_eq!(later["total"]["today"]["cpu"], *learned);
    assert!(!later["configMap"].as_str().unwrap().contains("overrunRiskPercent"));
}

#[test]
fn a_gap_is_not_history_and_lowers_no_mean() {
    let whole = history(config(json!({"enable": true})), &[node("n")], 100, 15, |_, _| 10.0);
    // The ConfigMap, the node, and the first and last 12 hours.
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    let advice = advise(&[&lines[..51], &lines[lines.len() - 49..]].concat().concat());
    let lent = advice["total"]["today"]["cpu"]["lent"].as_f64().unwrap();
    assert!((lent - 50.0).abs() < 1.5, "{lent}");
    assert!(advice["warnings"].to_string().contains("too little history to rely on: 1d."), "{}", advice["warnings"]);
}

#[test]
fn too_little_history_and_bad_input_are_named() {
    let folder = TempDir::new().unwrap();
    let hours = |config, hours| history(config, &[node("n")], hours, 10, |_, minute| bursts(5.0, minute));
    run(&folder, "advise --from -", &hours(None, 6)).assert_line("warning: too little history to rely on: 6h.");
    run(&folder, "advise --from -", &hours(None, 1)).assert_fails(2, "too little history: the reports span 1h");
    run(&folder, "advise --from -", &node("n").to_string()).assert_fails(2, "no timed reports");
    run(&folder, "advise --from -", &hours(config("{".into()), 6)).assert_fails(2, "is invalid: colocation-config");
    run(&folder, "advise --from - --risk NaN", "").assert_fails(2, "a percentage from 0.001 to 100");
    fs::write(folder.path().join("day.jsonl"), hours(None, 6)).unwrap();
    for arguments in ["advise --from day.jsonl --save day.jsonl", "advise --from . --html day.jsonl"] {
        run(&folder, arguments, "").assert_fails(2, "names an input, which it would overwrite");
    }
}

#[test]
fn the_page_has_a_curve_for_each_rule_and_keeps_names_as_text() {
    let (folder, named) = (TempDir::new().unwrap(), rule("a").with(json!({"name": "</pre><script>"})));
    let today = config(json!({"enable": true, "nodeConfigs": [named]}));
    let input = history(today, &[node("a"), node("b")], 6, 10, |_, minute| bursts(10.0, minute));
    run(&folder, "advise --from - --html page.html", &input).ok();
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert_eq!(page.matches("<polyline class=\"group").count(), 4);
    assert!(page.contains("<td>&lt;/pre&gt;&lt;script&gt;") && page.contains("cpuReclaimThresholdPercent\": 55"));
    assert!(!["<script", "src=", "href=", "url(", "NaN"].iter().any(|it| page.contains(it)));
}

#[test]
fn a_strategy_that_loses_its_risk_keeps_a_margin_and_an_assumed_config_map_is_named() {
    let folder = TempDir::new().unwrap();
    let advise = |config, cores| {
        run(&folder, "advise --from - -o json", &history(config, &[node("a")], 9, 5, |_, _| cores)).json()
    };
    let at_risk = json!({"enable": true, "overrunRiskPercent": 1, "cpuReclaimThresholdPercent": 65, "nodeConfigs": [rule("a"), rule("b")]});
    let advice = advise(config(at_risk), 10.0);
    assert_eq!(
        advice["configMap"].as_str().unwrap().matches(r#""cpuReclaimThresholdPercent": 60"#).count(),
        2,
        "{advice}"
    );
    assert!(advice["warnings"].to_string().contains("removes overrunRiskPercent"), "{advice}");

    let warnings = advise(None, 70.0)["warnings"].to_string();
    assert!(
        warnings.contains("lacks the cluster's ConfigMap") && warnings.contains("at a threshold of 0"),
        "{warnings}"
    );
}
