//! What is reported, what the controllers then do, and what the webhook refuses.

use proptest::prelude::*;

use super::{
    Effect::*,
    Refusal::*,
    Section::{Colocation, CpuBurst, HostApplication, Normalization, Qos, System, Threshold},
    *,
};

fn messages(settings: &Settings) -> Vec<String> {
    settings.findings().iter().map(Finding::to_string).collect()
}

#[track_caller]
fn assert_one(section: Section, given: Value, message: &str, effect: Effect, refusal: Option<Refusal>) {
    let settings = settings(section, given);
    let [finding] = settings.findings() else { panic!("{:#?}", messages(&settings)) };
    assert!(finding.to_string().contains(message), "{finding}");
    assert_eq!((finding.effect, finding.refusal), (effect, refusal), "{finding}");
}

fn cluster(strategy: Value) -> Value {
    json!({"clusterStrategy": strategy})
}

fn rules(selectors: &[Value]) -> Value {
    json!({"nodeConfigs": selectors.iter().map(|selector| json!({"nodeSelector": selector})).collect::<Value>()})
}

fn term(operator: &str, values: &[&str]) -> Value {
    json!({"key": "pool", "operator": operator, "values": values})
}

#[test]
fn every_fault_of_a_key_is_found_at_once() {
    let own = rule("a", json!({"midUnallocatedPercent": 101}));
    let given = json!({"cpuReclaimTresholdPercent": 80, "enable": "true", "nodeConfigs": [own]});
    assert_eq!(
        messages(&colocation(given)),
        [
            "colocation-config: cpuReclaimTresholdPercent: unknown field; did you mean cpuReclaimThresholdPercent?",
            "colocation-config: enable: expected true or false, found \"true\"",
            "colocation-config: nodeConfigs[0].midUnallocatedPercent: 101 is out of range: 0 to 100",
        ]
    );
}

#[test]
fn text_that_does_not_parse_makes_the_key_unusable() {
    for (section, given, message) in [
        (Colocation, json!("{\n\"enable\": true,\n}"), "not valid JSON: key must be a string at line 3"),
        (Colocation, json!({"degradeTimeMinutes": 1.5}), "expected a whole number, found 1.5"),
        (Colocation, json!({"metricAggregatePolicy": {"durations": ["5"]}}), "durations[0]: expected a duration"),
        (Colocation, json!({"nodeConfigs": {}}), "nodeConfigs: expected a list"),
        (System, json!(""), "is empty"),
        (System, cluster(json!({"totalNetworkBandwidth": "10Gb"})), "expected a quantity"),
    ] {
        assert_one(section, given, message, KeyUnusable, Some(ParseConfigFail));
    }
}

#[test]
fn the_controllers_tolerate_more_than_the_webhook() {
    for (section, given, message) in [
        (Colocation, json!({"resourceDiffThreshold": 2}), "out of range: above 0, up to 1"),
        (CpuBurst, cluster(json!({"cfsQuotaBurstPercent": 50})), "50 is out of range: 100 or more"),
        (Threshold, cluster(json!({"cpuEvictLowerPercent": 5})), "is set without cpuEvictThresholdPercent"),
        (Threshold, cluster(json!({"cpuEvictLowerPercent": 5, "cpuEvictThresholdPercent": 5})), "5 is not below"),
        (Colocation, rules(&[json!({})]), "matches every node"),
    ] {
        assert_one(section, given, message, Applies, Some(ConfigParamInvalid));
    }
}

#[test]
fn typos_that_nobody_refuses_are_reported_with_the_likely_intent() {
    assert_one(CpuBurst, json!({"policy": "auto"}), "policy: belongs inside clusterStrategy", Ignored, None);
    assert_one(CpuBurst, json!({"nodeStrategy": []}), "did you mean nodeStrategies?", Ignored, None);
    assert_one(CpuBurst, cluster(json!({"policy": "Auto"})), "did you mean auto?", Applies, None);
    assert_one(Colocation, json!({"cpuCalculatePolicy": "maxUsage"}), "did you mean maxUsageRequest?", Ignored, None);
    assert_one(
        Normalization,
        json!({"ratioModel": {"x": {"baseRatio": 9}}}),
        "x.baseRatio: 9.0 is",
        NotNormalized,
        None,
    );
    assert_one(HostApplication, json!("["), "not valid JSON", KeyUnusable, None);
}

#[test]
fn a_value_that_the_crd_would_refuse_is_told_apart() {
    let block = json!({"beClass": {"blkioQOS": {"blocks": [{"ioCfg": {"ioWeightPercent": 0}}]}}});
    assert_one(Qos, cluster(block), "blocks[0].ioCfg.ioWeightPercent: 0 is out of range: 1 to 100", NotStorable, None);
    assert_one(Colocation, json!({"metricMemoryCollectPolicy": "rss"}), "is not one of", NotStorable, None);
}

#[test]
fn a_misspelt_key_is_reported_and_another_programs_key_is_not() {
    let data = [("colocation-conifg".into(), "{}".into()), ("cpu-share-config".into(), "x".into())];
    let expected = ["colocation-conifg: unknown key; did you mean colocation-config?"];
    assert_eq!(messages(&Settings::parse(&data.into())), expected);
}

#[test]
fn rules_that_overlap_or_can_never_match_are_reported() {
    let terms = |terms: &[Value]| json!({"matchExpressions": terms});
    let (wide, narrow) = (terms(&[term("In", &["a", "b"])]), json!({"matchLabels": {"pool": "b"}}));
    let (any, contradiction) = (terms(&[term("Exists", &[])]), terms(&[term("In", &["a"]), term("NotIn", &["a"])]));
    let overlap = Some(NodeStrategiesOverlap);
    let message = "nodeConfigs[1]: overlaps nodeConfigs[0], which wins for a node with pool=b";
    assert_one(Colocation, rules(&[narrow.clone(), wide.clone()]), message, Applies, overlap);
    assert_one(Colocation, rules(&[wide, narrow]), "never match: nodeConfigs[0] takes all", Ignored, overlap);
    assert_one(Colocation, rules(&[any.clone(), any]), "never match: nodeConfigs[0] takes all", Ignored, None);
    assert_one(Colocation, rules(&[contradiction]), "terms on pool contradict each other", Ignored, None);
    assert_one(Colocation, rules(&[terms(&[term("in", &["a"])])]), "operator", Ignored, Some(ConfigParamInvalid));
}

#[test]
fn rules_on_different_labels_conflict_only_on_a_node_that_has_both() {
    let settings = colocation(rules(&[json!({"matchLabels": {"pool": "a"}}), json!({"matchLabels": {"disk": "ssd"}})]));
    assert_eq!((settings.findings(), settings.conflict(Colocation, "n1", &in_pool("a").labels)), (&[][..], None));
    let conflict = settings.conflict(Colocation, "n1", &node(&[("pool", "a"), ("disk", "ssd")], &[]).labels).unwrap();
    assert_eq!(conflict.cause, "node n1 matches both nodeConfigs[0] and nodeConfigs[1]");
}

#[test]
fn network_requests_must_fit_in_their_own_form() {
    let check = |ls: Value, be: Value, bandwidth: Option<&str>| {
        let class = |request| json!({"networkQOS": {"egressRequest": request}});
        let qos = cluster(json!({"lsClass": class(ls), "beClass": class(be)}));
        let system = bandwidth.map(|total| (System, cluster(json!({"totalNetworkBandwidth": total}))));
        let data = system.into_iter().chain([(Qos, qos)]).map(|(section, v)| (section.to_string(), v.to_string()));
        messages(&Settings::parse(&data.collect())).join("\n")
    };
    assert_eq!(check(json!(60), json!(40), None), "");
    assert_eq!(check(json!("50M"), json!("50M"), None), "");
    assert_eq!(check(json!("50M"), json!("50M"), Some("100M")), "");
    assert!(check(json!(60), json!(41), None).contains("egressRequest adds up to 101%"));
    assert!(check(json!("50M"), json!("51M"), Some("100M")).contains("101M over the classes, more than"));
    assert!(check(json!("50M"), json!(10), None).contains("mix percentages and quantities"));
    assert!(check(json!("50%"), Value::Null, None).contains("neither a percentage"));
}

#[test]
fn deep_nesting_and_control_characters_do_no_harm() {
    let deep = format!(r#"{{"\u001b[2J\n": {}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(messages(&colocation(json!(deep))), [r"colocation-config: \u{1b}[2J\n: unknown field"]);
}

fn any_selector() -> impl Strategy<Value = Value> {
    let values = prop::sample::subsequence(vec!["a", "b"], 1..=2);
    let term = (prop::sample::select(vec!["x", "y"]), 0..4_usize, values).prop_map(|(key, operator, values)| {
        let values = if operator < 2 { values } else { Vec::new() };
        let operator = ["In", "NotIn", "Exists", "DoesNotExist"][operator];
        json!({"key": key, "operator": operator, "values": values})
    });
    prop::collection::vec(term, 1..4).prop_map(|terms| json!({"matchExpressions": terms}))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_second_of_two_rules_is_called_dead_exactly_when_no_node_gets_it(a in any_selector(), b in any_selector()) {
        let settings = colocation(rules(&[a, b]));
        let states = [None, Some("a"), Some("b"), Some("other")];
        let mut nodes = states.into_iter().flat_map(|x| states.map(|y| [("x", x), ("y", y)]));
        let reached = nodes.any(|labels| {
            let labels = labels.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
            settings.rule_for(Colocation, &labels).is_some_and(|rule| rule.index == 1)
        });
        let dead = messages(&settings).iter().any(|message| message.contains("nodeConfigs[1]: can never match"));
        prop_assert_eq!(dead, !reached);
    }
}
