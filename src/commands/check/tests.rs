use std::io::Cursor;

use super::*;

const SETTINGS: &str = "kind: ConfigMap\nmetadata: {name: slo-controller-config}\ndata:\n";

/// The lines printed for files named a, b and so on.
fn check(flags: &[&str], files: &[&str]) -> Vec<String> {
    let options = crate::cli::Cli::from_arguments([&["headroom"], flags].concat()).unwrap().flags.options();
    let inputs = ('a'..).zip(files).map(|(name, text)| {
        Ok((name.to_string(), Input::new(&name.to_string(), Cursor::new(text.to_string()), &objects::KINDS)))
    });
    let mut out = Vec::new();
    Output::Text.show(&objects::check(inputs, &options).unwrap(), &mut out).unwrap();
    String::from_utf8(out).unwrap().lines().map(String::from).collect()
}

#[track_caller]
fn assert_faults(files: &[&str], expected: &[&str]) {
    let lines = check(&[], files);
    assert_eq!(lines.len(), expected.len() + 1, "{lines:#?}");
    for (line, expected) in lines.iter().zip(expected) {
        assert!(line.contains(expected), "{line}");
    }
}

fn quota(name: &str, labels: &str, spec: &str) -> String {
    let labels = labels.replace("Q/", "quota.scheduling.koordinator.sh/");
    format!("kind: ElasticQuota\nmetadata: {{name: {name}, labels: {{{labels}}}}}\nspec: {{{spec}}}\n")
}

#[test]
fn a_quota_tree_is_checked_across_files() {
    let parent = quota("shop", "Q/is-parent: 'true'", "min: {cpu: 4}, max: {cpu: 8}");
    let child = |name, parent: &str| quota(name, &format!("Q/parent: {parent}"), "min: {cpu: 3}, max: {cpu: 8}");
    assert_eq!(check(&[], &[&child("web", "shop"), &parent]), ["No faults in 2 ElasticQuotas."]);
    assert_faults(
        &[&parent, &child("api", "shop"), &child("web", "shop"), &child("db", "shpo")],
        &[
            "c:1: ElasticQuota web: spec.min[cpu]: is \"3\": the mins under shop",
            "the parent must exist; did you mean shop?",
        ],
    );
}

#[test]
fn mistakes_that_the_api_server_would_drop_or_refuse_do_not_hide_the_rules() {
    let labels = "Q/is-parent: true, Q/allow-lend-resource: 'false', Q/is-root: 'True'";
    assert_faults(
        &[&quota("web", labels, "Max: {}, min: {cpu: 9, memory: 4GB}, max: {cpu: 8}")],
        &[
            "did you mean quota.scheduling.koordinator.sh/allow-lent-resource?",
            "/is-parent]: must be a string; quote it",
            "/is-root]: \"True\" is not one of true, false; did you mean true?",
            "spec.Max: unknown field; did you mean max?",
            "spec.min[memory]: expected a quantity such as \"10G\", found \"4GB\"",
            "spec.min[cpu]: is \"9\": min may not be above max",
        ],
    );
}

#[test]
fn both_kinds_of_profile_are_checked() {
    let colocation = "kind: ClusterColocationProfile\nmetadata: {name: batch}\n\
                      spec: {qosClass: be, probability: half, selector: {matchLabel: {a: b}}}";
    let quota = "kind: ElasticQuotaProfile\nmetadata: {name: gpu}\n\
                 spec: {resourceRatio: '2', nodeSelector: {matchExpressions: [{key: a, operator: In}]}}";
    assert_faults(
        &[colocation, quota],
        &[
            "spec.qosClass: \"be\" is not one of",
            "spec.selector.matchLabel: unknown field; did you mean matchLabels?",
            "spec.probability is \"half\"",
            "b:1: ElasticQuotaProfile gpu: spec.quotaName: is required",
            "spec.nodeSelector: the operator In on \"a\" needs at least one value",
            "spec.resourceRatio: \"2\" is not a number above 0",
        ],
    );
}

#[test]
fn a_key_written_as_yaml_is_a_fault_and_is_checked_all_the_same() {
    assert_faults(
        &[&format!("{SETTINGS}  colocation-config: {{enabled: true}}")],
        &["data[colocation-config]: must be a string; write it as JSON text", "did you mean enable?"],
    );
}

#[test]
fn settings_under_a_name_that_is_not_read_are_a_fault_and_other_config_maps_are_skipped() {
    let file = "kind: ConfigMap\nmetadata: {name: slo}\ndata: {colocation-config: '{}'}\n---\n\
                kind: ConfigMap\nmetadata: {name: other}\ndata: {a: b}\n---\nkind: Service";
    assert_faults(&[file], &["Headroom reads only koordinator-system/slo-controller-config"]);
    assert_eq!(check(&["--slo-config-name=slo"], &[file]), ["No faults in 1 ConfigMap; skipped 2 other objects."]);
}

#[test]
fn nodes_are_checked_against_the_rules_and_names_are_checked_on_request() {
    let rules = r#"[{"nodeSelector": {"matchLabels": {"a": "x"}}}, {"nodeSelector": {"matchLabels": {"b": "x"}}}]"#;
    let settings = format!("{SETTINGS}  colocation-config: '{{\"nodeConfigs\": {rules}}}'");
    let node = "kind: Node\nmetadata: {name: n1, labels: {a: x, b: x, node.koordinator.sh/cpu-reclaim-ratio: half}}";
    assert_faults(&[&settings], &[]);
    assert_faults(&[&settings, node], &["node n1 matches both", "Node n1: node.koordinator.sh/cpu-reclaim-ratio: exp"]);
    assert!(check(&["--node-strategy-name-need-check=true"], &[&settings])[0].contains("[0].name: is missing"));
}

#[test]
fn a_file_that_does_not_parse_or_a_misspelt_kind_does_not_stop_the_rest() {
    assert_faults(
        &[
            "kind: [",
            "kind: ConfigMaps",
            "kind: node\nmetadata: {name: n1}",
            &quota("\"a\\e[2J\"", "", "min: {cpu: 1}"),
        ],
        &[
            "not valid YAML",
            "b: there is no kind ConfigMaps; did you mean ConfigMap?",
            "there is no kind node; did you mean Node?",
            "ElasticQuota a\\u{1b}[2J: spec.",
        ],
    );
}
