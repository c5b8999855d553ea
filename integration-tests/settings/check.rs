//! `headroom check`, as CI would run it.

use std::{fs, path::Path, process::Command};

use headroom_harness::ControlPlane;
use serde_json::{Value, json};

use super::docs::block;
use crate::ran::{Ran, command};

const PAGE: &str = include_str!("../../docs/check.md");

const MISTAKES: &str = include_str!("mistakes.yaml");

/// The exit code, and all that it printed.
fn check(folder: &Path, args: &[&str]) -> (i32, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_headroom")).arg("check").args(args).current_dir(folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn check_text(text: &str, args: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mistakes.yaml"), text).unwrap();
    check(folder.path(), &[&["mistakes.yaml"], args].concat())
}

#[test]
fn the_output_is_the_one_in_the_docs_however_the_file_was_saved() {
    let documented = PAGE.split("$ headroom check mistakes.yaml\n").nth(1).unwrap().split("```").next().unwrap();
    for saved in [
        MISTAKES.into(),
        format!("\u{feff}{}", MISTAKES.replace("kind: ConfigMap", "kind: ConfigMap # ours").replace('\n', "\r\n")),
    ] {
        assert_eq!(check_text(&saved, &[]), (1, documented.into()));
    }
}

#[test]
fn json_output_gives_the_parts_of_each_fault() {
    let report: Value = serde_json::from_str(&check_text(MISTAKES, &["-o", "json"]).1).unwrap();
    let expected = json!({
        "severity": "warning", "code": "unknown-field",
        "file": "mistakes.yaml", "line": 1, "object": "ConfigMap koordinator-system/slo-controller-config",
        "key": "colocation-config", "path": "cpuReclaimTresholdPercent", "cause": "unknown field",
        "suggestion": "cpuReclaimThresholdPercent", "effect": "ignored",
    });
    assert_eq!((&report["faults"][0], &report["checked"]), (&expected, &json!({"ConfigMap": 1, "ElasticQuota": 1})));
}

#[test]
fn a_good_file_passes_and_an_empty_or_missing_one_does_not() {
    assert_eq!(check_text(block("yaml", 0), &[]), (0, "No errors or warnings in 1 ConfigMap.\n".into()));
    for ((code, printed), cause) in
        [(check_text("", &[]), "nothing to check"), (check_text("", &["gone.yaml"]), "gone.yaml")]
    {
        assert!(code == 2 && printed.contains(cause), "{code}: {printed}");
    }
}

#[test]
fn what_kubectl_prints_of_the_stored_objects_has_the_same_faults() {
    let plane = ControlPlane::borrow();
    plane.apply(&headroom_harness::objects::namespace("shop"));
    plane.kubectl(&["apply", "-f", plane.write("mistakes.yaml", MISTAKES).to_str().unwrap()]);
    let faults = |text: &str| {
        let report: Value = serde_json::from_str(&check_text(text, &["-o", "json"]).1).unwrap();
        report["faults"].as_array().unwrap().iter().map(|fault| fault["cause"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(faults(MISTAKES).len(), 5);
    for format in ["yaml", "json"] {
        assert_eq!(faults(&plane.kubectl(&["get", "configmaps,elasticquotas", "-A", "-o", format])), faults(MISTAKES));
    }
}

#[test]
fn with_a_cluster_it_knows_the_parents_priority_classes_and_nodes() {
    use headroom_harness::objects::{self, With};
    let plane = ControlPlane::borrow();
    let quota = |name| objects::quota("default", name, json!({"cpu": "1"}), json!({"cpu": "2"}));
    plane.create(&quota("shop").label("quota.scheduling.koordinator.sh/is-parent", "true"));
    plane.create(&objects::priority_class("nightly", 5500));
    plane.create(&objects::node("n1", "1", "1Gi").label("pool", "a").label("disk", "ssd"));
    let profile = |class: &str| {
        let spec = json!({"selector": {"matchLabels": {"app": class}}, "qosClass": "BE", "priorityClassName": class});
        objects::object(headroom_model::kind::COLOCATION_PROFILE, "", class).with(json!({"spec": spec}))
    };
    let rules =
        [json!({"pool": "a"}), json!({"disk": "ssd"})].map(|labels| json!({"nodeSelector": {"matchLabels": labels}}));
    let manifests = json!([
        objects::slo_config(json!({"colocation-config": {"nodeConfigs": rules}})),
        quota("web").label("quota.scheduling.koordinator.sh/parent", "shop"),
        profile("nightly"),
        profile("koord-batch"),
    ]);
    let codes = |args: &[&str]| {
        let report = Ran::with_input(command("check - -o json").args(args), manifests.to_string()).json();
        let mut codes: Vec<_> =
            report["faults"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap().to_owned()).collect();
        codes.sort();
        codes
    };
    assert_eq!(codes(&[]), ["missing-parent", "unknown-priority-class"]);
    let dump =
        plane.write("dump.yaml", &plane.kubectl(&["get", "elasticquotas,priorityclasses,nodes", "-A", "-o", "yaml"]));
    for (flag, path) in [("--kubeconfig", plane.kubeconfig()), ("--from", dump)] {
        assert_eq!(codes(&[flag, path.to_str().unwrap()]), ["pods-refused", "rule-overlap"], "{flag}");
    }
}
