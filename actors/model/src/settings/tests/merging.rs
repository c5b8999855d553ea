//! What a node gets from the layers.

use std::time::Duration;

use super::*;

const STRATEGY: &str = "node.koordinator.sh/colocation-strategy";
const CPU_RATIO: &str = "node.koordinator.sh/cpu-reclaim-ratio";

#[test]
fn every_default_is_a_value_that_the_reader_keeps_as_it_is() {
    for section in Section::ALL {
        let defaults = field::defaults(section.fields());
        let declared = section.fields().iter().filter(|field| field.default.is_some()).count();
        assert_eq!(defaults.as_object().unwrap().len(), declared, "{section}");
        let text = section.cluster_field().map_or(defaults.clone(), |name| json!({name: defaults}));
        let read = settings(section, text);
        assert_eq!(read.layers(section).cluster_own, defaults);
        assert_eq!(Section::ALL[section as usize], section);
    }
}

#[test]
fn with_no_config_map_nothing_is_lent() {
    let ForNode { value, validity, problems } = Settings::default().colocation(&Node::default());
    assert_eq!((value.enabled, validity, problems), (false, Validity::Current, vec![]));
    assert_eq!((value.cpu.reclaim_threshold.0, value.memory.reclaim_threshold.0), (60, 65));
    assert_eq!((value.degrade_time, value.diff_threshold), (Duration::from_secs(900), 0.1));
}

#[test]
fn each_layer_beats_the_one_below_and_is_named_as_the_source() {
    let first = rule("a", json!({"name": "spot", "cpuReclaimThresholdPercent": 62}));
    let second = rule("a", json!({"cpuReclaimThresholdPercent": 99}));
    let settings = colocation(json!({"cpuReclaimThresholdPercent": 61, "nodeConfigs": [first, second]}));
    let annotation = [(STRATEGY, r#"{"cpuReclaimThresholdPercent": 63}"#)];
    for (node, percent, source) in [
        (in_pool("b"), 61, "cluster"),
        (in_pool("a"), 62, "rule nodeConfigs[0] (spot)"),
        (node(&[("pool", "a")], &annotation), 63, &format!("annotation {STRATEGY}")),
        (node(&[("pool", "a"), (CPU_RATIO, "0.64")], &annotation), 64, &format!("label {CPU_RATIO}")),
    ] {
        let sources = settings.sources(Section::Colocation, &node);
        let source_of = |path| sources.iter().find(|setting| setting.path == path).unwrap().source.to_string();
        assert_eq!(cpu_threshold(&settings, &node), percent);
        assert_eq!(source_of("cpuReclaimThresholdPercent"), source);
        assert_eq!(source_of("metricAggregatePolicy.durations"), "default");
    }
}

#[test]
fn a_ratio_label_is_the_percentage_that_it_reads_as() {
    let percent = |ratio: &str| cpu_threshold(&Settings::default(), &node(&[(CPU_RATIO, ratio)], &[]));
    for whole in 0..300 {
        assert_eq!(percent(&format!("{}.{:02}", whole / 100, whole % 100)), whole);
    }
    assert_eq!(percent("0.589"), 58);
}

#[test]
fn a_bad_label_or_annotation_counts_as_absent_and_is_reported() {
    for (node, key, cause) in [
        (node(&[(CPU_RATIO, "half")], &[]), CPU_RATIO, "expected a ratio"),
        (node(&[(CPU_RATIO, "NaN")], &[]), CPU_RATIO, "expected a ratio"),
        (node(&[], &[(STRATEGY, "{")]), STRATEGY, "not valid JSON"),
        (node(&[], &[(STRATEGY, r#"{"cpuReclaimThresholdPercent": 9, "enable": 1}"#)]), STRATEGY, "true or false"),
    ] {
        let ForNode { value, problems, .. } = Settings::default().colocation(&node);
        assert_eq!((value.cpu.reclaim_threshold.0, problems[0].key.as_str()), (60, key));
        assert!(problems[0].cause.contains(cause), "{}", problems[0]);
    }
}

#[test]
fn a_rule_can_switch_lending_off_but_not_on() {
    let lends = |cluster: bool, own: bool| {
        let settings = colocation(json!({"enable": cluster, "nodeConfigs": [rule("a", json!({"enable": own}))]}));
        settings.colocation(&in_pool("a")).value.enabled
    };
    assert_eq!([lends(true, true), lends(true, false), lends(false, true)], [true, false, false]);
}

#[test]
fn names_match_in_any_case_and_the_later_of_two_wins() {
    let text = r#"{"NODECONFIGS": [{"nodeselector": {"MatchLabels": {"pool": "a"}},
        "cpureclaimthresholdpercent": 10, "CPUReclaimThresholdPercent": 20, "memoryReclaimThresholdPercent": null}]}"#;
    let settings = colocation(json!(format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    let value = settings.colocation(&in_pool("a")).value;
    assert_eq!((value.cpu.reclaim_threshold.0, value.memory.reclaim_threshold.0), (20, 65));
    assert!(settings.findings()[0].cause.contains("set twice"));
}

#[test]
fn an_unknown_policy_or_mode_means_usage() {
    let given = json!({"cpuCalculatePolicy": "request", "memoryCalculatePolicy": "request", "midReclaimMode": "fixed"});
    let value = colocation(given).colocation(&Node::default()).value;
    assert_eq!((value.cpu.policy, value.memory.policy), (Policy::Usage, Policy::Request));
    assert_eq!(value.mid_mode, MidMode::Usage);
}

#[test]
fn an_invalid_colocation_rule_still_takes_its_nodes_and_gives_them_the_clusters_strategy() {
    let invalid = rule("a", json!({"cpuReclaimThresholdPercent": 10, "degradeTimeMinutes": 0}));
    let next = rule("a", json!({"cpuReclaimThresholdPercent": 20}));
    let settings = colocation(json!({"cpuReclaimThresholdPercent": 70, "nodeConfigs": [invalid, next]}));
    assert_eq!(cpu_threshold(&settings, &in_pool("a")), 70);
    assert_eq!(settings.findings()[0].effect, Effect::RuleFallsBack);
}

#[test]
fn a_rule_with_no_selector_matches_nothing_and_one_with_an_empty_selector_everything() {
    let rules = json!([{"cpuReclaimThresholdPercent": 1}, {"nodeSelector": {}, "cpuReclaimThresholdPercent": 2}]);
    assert_eq!(cpu_threshold(&colocation(json!({"nodeConfigs": rules})), &Node::default()), 2);
}

#[test]
fn a_rules_map_replaces_the_entries_that_it_names_and_keeps_the_rest() {
    let models = json!({"old": {"baseRatio": 1.1}, "new": {"baseRatio": 1.5, "turboEnabledRatio": 1.7}});
    let own = rule("a", json!({"ratioModel": {"new": {"baseRatio": 2.0}}}));
    let given = json!({"defaultRatio": 1.2, "ratioModel": models, "nodeConfigs": [own]});
    let labels = [("pool", "a"), ("node.koordinator.sh/cpu-normalization-enabled", "True")];
    let value = settings(Section::Normalization, given).normalization(&node(&labels, &[])).value;
    assert!(value.enabled());
    let ratios = [value.ratio("old", false, false), value.ratio("new", false, false), value.ratio("new", false, true)];
    assert_eq!(ratios, [Some(1.1), Some(2.0), Some(1.2)]);
}

#[test]
fn amplification_has_ratios_only_where_it_is_switched_on() {
    let own = rule("a", json!({"enable": true, "resourceAmplificationRatio": {"memory": 1.5}}));
    let given = json!({"resourceAmplificationRatio": {"cpu": 2}, "nodeConfigs": [own]});
    let settings = settings(Section::Amplification, given);
    let [on, off] = ["a", "b"].map(|pool| settings.amplification(&in_pool(pool)).value);
    assert_eq!(on.ratios().collect::<Vec<_>>(), [("cpu", 2.0), ("memory", 1.5)]);
    assert_eq!(off.ratios().count(), 0);
}

#[test]
fn the_nodes_of_one_rule_share_one_merged_strategy() {
    let rules: Value = (0..200).map(|i| rule(&format!("p{i}"), json!({"cpuReclaimThresholdPercent": i}))).collect();
    let settings = colocation(json!({"nodeConfigs": rules}));
    let [first, second] = [(); 2].map(|()| settings.strategy(Section::Colocation, &in_pool("p199")).value);
    assert!(Arc::ptr_eq(&first, &second));
    assert_eq!((&first["cpuReclaimThresholdPercent"], settings.findings()), (&json!(199), &[][..]));
}
