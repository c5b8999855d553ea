//! What stays in force when the ConfigMap is broken, mended or deleted.

use super::*;

fn good() -> Settings {
    colocation(json!({"cpuReclaimThresholdPercent": 70}))
}

fn in_force(settings: &Settings) -> (Validity, i64) {
    (settings.validity(Section::Colocation), cpu_threshold(settings, &Node::default()))
}

#[test]
fn a_broken_key_keeps_its_last_good_value_through_any_number_of_edits() {
    let mut settings = good();
    for broken in [json!("{"), json!({"enable": "yes"}), json!({"degradeTimeMinutes": 0}), json!([])] {
        settings = colocation(broken).inherit_from(&settings);
        assert_eq!(in_force(&settings), (Validity::LastGood, 70));
        assert_eq!(settings.findings()[0].effect, Effect::KeyUnusable);
    }
    let mended = colocation(json!({"cpuReclaimThresholdPercent": 80})).inherit_from(&settings);
    assert_eq!(in_force(&mended), (Validity::Current, 80));
}

#[test]
fn the_other_keys_apply_beside_a_broken_one() {
    let data = [("colocation-config", "{"), ("cpu-burst-config", r#"{"clusterStrategy": {"policy": "auto"}}"#)];
    let settings = Settings::parse(&data.map(|(key, text)| (key.into(), text.into())).into()).inherit_from(&good());
    let burst = settings.strategy(Section::CpuBurst, &Node::default());
    assert_eq!((burst.validity, &burst.value["policy"]), (Validity::Current, &json!("auto")));
}

#[test]
fn a_key_broken_since_start_up_has_no_known_value() {
    let settings = colocation(json!("{\"enable\"")).inherit_from(&colocation(json!("{")));
    assert_eq!(in_force(&settings), (Validity::Unknown, 60));
}

#[test]
fn a_removed_or_blank_colocation_key_means_the_defaults() {
    for settings in [Settings::default(), colocation(json!(""))] {
        assert_eq!(in_force(&settings.inherit_from(&good())), (Validity::Current, 60));
    }
}

#[test]
fn reformatting_a_key_wakes_nobody() {
    let given = json!({"nodeConfigs": [rule("a", json!({"enable": true}))]});
    let used = colocation(given.clone());
    used.colocation(&in_pool("a"));
    assert_eq!(used, colocation(json!(format!("{given:#}"))));
    assert_ne!(used, colocation(json!({"nodeConfigs": [rule("b", json!({"enable": true}))]})));
}
