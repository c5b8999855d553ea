//! `headroom replay --with` and `--html`.

use std::fs;

use headroom_harness::objects::{self, With};
use serde_json::{Value, json};

use super::{
    Ran,
    events::{node, report, settings, timed},
    replay,
};

fn backtest(candidate: &Value, input: String) -> (Ran, String) {
    let folder = tempfile::tempdir().unwrap();
    let [with, html] = ["<new>.json", "report.html"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&with, candidate.to_string()).unwrap();
    let ran = replay(&["-", "--with", &with, "--html", &html, "-o", "json"], input);
    (ran, fs::read_to_string(html).unwrap_or_default())
}

#[test]
fn the_candidate_holds_throughout_and_is_compared_over_time() {
    let candidate = settings(json!({"cpuReclaimThresholdPercent": 80, "degradeTimeMinutes": 60}));
    let edit = settings(json!({"degradeTimeMinutes": 20}));
    let result = backtest(&candidate, timed([(1, edit), (40, report("10", 40))])).0.json();
    let figures = |run: &Value| {
        json!([run["mean"]["batch"]["cpu"].as_i64().unwrap() / 100, run["withdrawals"], run["writes"]["Node"]["patch"]])
    };
    // 50 cores for half of the time, against 70 for all of it.
    assert_eq!([&result["recorded"], &result["candidate"]].map(figures), [json!([250, 1, 3]), json!([700, 0, 1])]);
}

#[test]
fn the_page_fetches_nothing_keeps_names_as_text_and_stays_small_for_a_day() {
    let name = json!({"metadata": {"name": "<script>"}});
    let hostile = [(0, node().with(name.clone())), (0, report("10", 0).with(name))];
    let day = (1..288).map(|step| (5 * step, report(["10", "30"][step as usize % 2], 5 * step)));
    let (ran, page) =
        backtest(&settings(json!({"cpuReclaimThresholdPercent": 80})), timed(hostile.into_iter().chain(day)));
    ran.ok();
    assert!(page.contains("<td>&lt;script&gt;") && page.contains("candidate: &lt;new&gt;.json"));
    assert!(!["<script", "src=", "href=", "url("].iter().any(|fetch| page.contains(fetch)));
    for drawn in
        ["polyline class=\"capacity", "polygon class=\"above", "polyline class=\"candidate", "rect class=\"overrun"]
    {
        assert!(page.contains(drawn), "no {drawn}");
    }
    assert!(page.contains("<text class=\"withdrawal") && page.len() < 100_000, "{} bytes", page.len());
}

#[test]
fn a_candidate_that_is_missing_or_unusable_is_refused() {
    let broken = objects::slo_config(json!({"colocation-config": "{"}));
    for (candidate, cause) in [(node(), "has no ConfigMap koordinator-system/"), (broken, ":1: colocation-config: ")] {
        let (ran, page) = backtest(&candidate, timed([]));
        assert!(ran.code == 2 && ran.err.contains(cause) && page.is_empty(), "{}", ran.err);
    }
}
