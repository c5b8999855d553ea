use headroom_model::{Key, View, settings::Settings};
use serde_json::{Value, json};

use super::rules::*;
use crate::{Admitted, Request, Verdict};

const COLOCATION: &str = "colocation-config";

fn review(object: Value, old: Option<Value>, validate: impl FnOnce(&Request) -> Verdict) -> Verdict {
    let operation = match (&object, &old) {
        (Value::Null, _) => "DELETE",
        (_, Some(_)) => "UPDATE",
        (_, None) => "CREATE",
    };
    let name = &old.as_ref().unwrap_or(&object)["metadata"]["name"];
    let request = json!({
        "operation": operation, "resource": {"resource": ""}, "name": name, "object": object, "oldObject": old,
    });
    validate(&serde_json::from_str(&request.to_string()).unwrap())
}

/// A string is taken as the key's text, valid JSON or not.
fn config_map(keys: Value) -> Value {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let data: Value = keys.as_object().unwrap().iter().map(|(key, value)| (key, text(value))).collect();
    json!({"metadata": {"name": "slo"}, "data": data})
}

/// In a cluster of one node, which is in the pool `a` and has an SSD.
fn edit(new: Value, old: Option<Value>, need_names: bool) -> Verdict {
    let (name, labels) = (Key::from("n1"), [("pool", "a"), ("disk", "ssd")].into_iter().collect());
    review(new, old, |request| validate_config_map(request, &"slo".into(), need_names, [(&name, &labels)]))
}

fn create(keys: Value) -> Verdict {
    edit(config_map(keys), None, false)
}

fn rules(selectors: &[Value]) -> Value {
    let rule = |labels| json!({"name": "same", "nodeSelector": {"matchLabels": labels}});
    json!({"nodeConfigs": selectors.iter().map(rule).collect::<Value>()})
}

#[track_caller]
fn assert_refused(verdict: Verdict, reason: &str, message: &str) {
    let refusal = verdict.unwrap_err();
    let framed: Value = serde_json::from_str(refusal.message.trim_matches('_')).unwrap();
    assert_eq!((refusal.code, &framed["reason"]), (400, &json!(reason)), "{refusal}");
    assert!(framed["message"].as_str().unwrap().contains(message), "{refusal}");
}

fn network(ls: Value, be: Value) -> Value {
    let class = |request| json!({"networkQOS": {"ingressRequest": request}});
    json!({"clusterStrategy": {"lsClass": class(ls), "beClass": class(be)}})
}

#[test]
fn bad_json_in_any_of_the_five_keys_is_refused() {
    for key in [COLOCATION, "resource-threshold-config", "resource-qos-config", "system-config", "cpu-burst-config"] {
        assert_refused(create(json!({key: "{"})), "ParseConfigFail", &format!("{key}: is not valid JSON"));
    }
}

#[test]
fn an_invalid_value_is_refused_with_its_field_value_and_rule() {
    let threshold = |strategy| json!({"resource-threshold-config": {"clusterStrategy": strategy}});
    let qos = |ls, be| json!({"resource-qos-config": network(ls, be)});
    for (keys, message) in [
        (json!({COLOCATION: {"degradeTimeMinutes": 0}}), "degradeTimeMinutes: 0 is out of range: 1 or more"),
        (threshold(json!({"memoryEvictThresholdPercent": 60})), "is set without memoryEvictLowerPercent"),
        (threshold(json!({"cpuEvictThresholdPercent": 6, "cpuEvictLowerPercent": 7})), "7 is not below cpuEvict"),
        (json!({COLOCATION: {"nodeConfigs": [{}]}}), "nodeConfigs[0].nodeSelector: is missing"),
        (json!({COLOCATION: rules(&[json!({})])}), "nodeConfigs[0].nodeSelector: is empty"),
        (json!({COLOCATION: rules(&[json!({"a b": "c"})])}), "not a valid label key"),
        (qos(json!(101), Value::Null), "lsClass.networkQOS.ingressRequest: 101 is out of range"),
        (qos(json!("fast"), Value::Null), "neither a percentage"),
        (qos(json!("50M"), json!(10)), "mix percentages and quantities"),
        (qos(json!(60), json!(50)), "adds up to 110%"),
    ] {
        assert_refused(create(keys), "ConfigParamInvalid", message);
    }
}

#[test]
fn bandwidth_requests_need_no_system_config_but_must_fit_one() {
    let mut keys = json!({"resource-qos-config": network(json!("50M"), json!("50M"))});
    assert_eq!(create(keys.clone()), Ok(Admitted::default()));
    keys["system-config"] = json!({"clusterStrategy": {"totalNetworkBandwidth": "90M"}});
    assert_refused(create(keys), "ConfigParamInvalid", "more than totalNetworkBandwidth, 90M");
}

#[test]
fn rules_that_overlap_are_refused_whether_their_selectors_or_a_real_node_show_it() {
    let with = |second| create(json!({COLOCATION: rules(&[json!({"pool": "a"}), second])}));
    assert_refused(with(json!({"pool": "a", "tier": "x"})), "NodeStrategiesOverlap", "nodeConfigs[0] (same) takes");
    assert_refused(with(json!({"disk": "ssd"})), "ExistNodeConfict", "node n1 matches both");
    assert_eq!(with(json!({"tier": "x"})), Ok(Admitted::default()));
}

#[test]
fn with_the_name_check_each_rule_needs_its_own_name() {
    let mut given = rules(&[json!({"pool": "a"}), json!({"pool": "b"})]);
    let check = |given: &Value| edit(config_map(json!({COLOCATION: given})), None, true);
    assert_refused(check(&given), "ConfigParamInvalid", "nodeConfigs[1].name: \"same\" names an earlier rule");
    given["nodeConfigs"][1]["name"] = json!("");
    assert_refused(check(&given), "ConfigParamInvalid", "nodeConfigs[1].name: is missing");
    given["nodeConfigs"][1]["name"] = json!("other");
    assert_eq!(check(&given), Ok(Admitted::default()));
}

#[test]
fn an_unchanged_key_another_config_map_and_a_deletion_all_pass() {
    let broken = config_map(json!({COLOCATION: "{"}));
    let extended = config_map(json!({COLOCATION: "{", "cpu-burst-config": {}}));
    let mut other = broken.clone();
    other["metadata"]["name"] = json!("other");
    for (new, old) in [(extended, Some(broken.clone())), (other, None), (Value::Null, Some(broken))] {
        assert_eq!(edit(new, old, false), Ok(Admitted::default()));
    }
}

#[test]
fn a_fault_that_is_let_pass_comes_back_as_a_warning() {
    let keys = json!({COLOCATION: {"enabled": true}, "system-config": "", "host-application-config": "{"});
    let warnings = create(keys).unwrap().warnings;
    assert_eq!(warnings[0], "colocation-config: enabled: unknown field; did you mean enable?");
    assert!(warnings[1].starts_with("system-config: is empty") && warnings[2].contains("not valid JSON"));
}

#[test]
fn a_refusal_lists_ten_faults_and_counts_the_rest() {
    let keys = json!({COLOCATION: {"nodeConfigs": vec![json!({}); 500]}});
    assert_refused(create(keys), "ConfigParamInvalid", "no node; and 490 more");
}

fn stored(colocation: Value) -> Settings {
    Settings::parse(&[(COLOCATION.into(), colocation.to_string())].into())
}

fn two_rules() -> Settings {
    stored(rules(&[json!({"pool": "a"}), json!({"tier": "x"})]))
}

fn relabel(settings: &Settings, old_tier: Option<&str>, tier: &str) -> Verdict {
    let node = |tier| json!({"metadata": {"name": "n1", "labels": {"pool": "a", "tier": tier}}});
    review(node(tier), old_tier.map(node), |request| validate_node(request, settings))
}

#[test]
fn a_label_change_that_leaves_a_node_in_two_rules_is_refused() {
    let message = "colocation-config: node n1 matches both nodeConfigs[0] (same) and nodeConfigs[1] (same)";
    assert_refused(relabel(&two_rules(), Some("y"), "x"), "ExistNodeConfict", message);
    assert_eq!(relabel(&two_rules(), Some("x"), "y"), Ok(Admitted::default()));
    assert_eq!(relabel(&two_rules(), Some("x"), "x"), Ok(Admitted::default()));
    assert_eq!(relabel(&two_rules(), None, "x").unwrap().warnings, [message]);
}

#[test]
fn nodes_are_not_held_to_a_deleted_config_map_a_broken_key_or_a_catch_all_rule() {
    let broken = stored(json!([])).inherit_from(&two_rules());
    for settings in [Settings::default(), broken, stored(rules(&[json!({"tier": "x"}), json!({})]))] {
        assert_eq!(relabel(&settings, Some("y"), "x"), Ok(Admitted::default()));
    }
}
