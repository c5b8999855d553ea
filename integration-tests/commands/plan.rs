use headroom_harness::{eventually_eq, headroom};

use super::*;
use crate::replay::events;

#[test]
fn the_operator_then_does_what_the_plan_said() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let mut manager = headroom!(&plane).start();
    eventually_eq("spot-1 lends", Some(78_000), || stored(&plane, "spot-1", BATCH_CPU));

    let burst = json!({"data": {"cpu-burst-config": r#"{"clusterStrategy": {"policy": "auto"}}"#}});
    let manifests = [settings(25).with(burst), team("red", "100")];
    let file = plane.write("new.json", &json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string());
    let command = format!("plan -f {}", file.display());
    let text = run(&plane, &command);
    assert_eq!(text.code, 1, "a job would no longer fit: {text:?}");
    for line in [
        "colocation-config spot spot-1",
        "spot 1 78.0 -> 23.0",
        r#"NodeSLO.cpuBurstStrategy.policy "none" "auto" spot-1, web-1"#,
        "red cpu 20 80 -> 120",
        "spot-1 kubernetes.io/batch-cpu 1 30 78 -> 23",
    ] {
        text.assert_line(line);
    }
    let plan = run(&plane, &format!("{command} -o json")).json();
    assert_eq!(stored(&plane, "spot-1", BATCH_CPU), Some(78_000), "a plan changes nothing");

    plane.kubectl(&["apply", "-f", &file.display().to_string()]);
    let list = |name: &str, length| {
        let items = plan[name].as_array().unwrap();
        assert_eq!(items.len(), length, "{name} in {plan}");
        items
    };
    for node in list("nodes", 2) {
        for (class, side) in [("batch", "cpu"), ("batch", "memory"), ("mid", "cpu"), ("mid", "memory")] {
            let (name, resource) = (node["name"].as_str().unwrap(), format!("kubernetes.io/{class}-{side}"));
            eventually_eq(&resource, node["lent"]["after"][class][side].as_i64(), || stored(&plane, name, &resource));
        }
    }
    for share in list("shares", 2) {
        eventually_eq("the share", share["after"].as_i64(), || stored_share(&plane, share["quota"].as_str().unwrap()));
    }
    let policy = || plane.find("NodeSLO/web-1").unwrap_or_default()["spec"]["cpuBurstStrategy"]["policy"].clone();
    eventually_eq("the NodeSLO", list("fields", 1)[0]["after"].clone(), policy);
    manager.assert_running();

    let again = run(&plane, &command);
    assert_eq!(
        (again.code, again.out.trim()),
        (0, "0 of 2 nodes would lend other amounts; 0 field changes; 0 share changes.")
    );

    // kubectl removes the key that it applied before, and leaves the one that another program added.
    let system = r#"{"clusterStrategy": {"minFreeKbytesFactor": 7}}"#;
    plane.patch(objects::SLO_CONFIG, &json!({"data": {"system-config": system}}));
    plane.write("new.json", &settings(25).to_string());
    eventually_eq("the plan", json!([["NodeSLO.cpuBurstStrategy.policy", "none", null], 1]), || {
        let plan = run(&plane, &format!("{command} -o json")).json();
        let notes = plan["notes"].as_array().unwrap().iter().filter(|note| note.to_string().contains("system-config"));
        json!([[plan["fields"][0]["field"], plan["fields"][0]["after"], plan["fields"][1]], notes.count()])
    });
    plane.kubectl(&["apply", "-f", &file.display().to_string()]);
    eventually_eq("the NodeSLO", json!("none"), policy);
    assert_eq!(plane.get(objects::SLO_CONFIG)["data"]["system-config"], system);
}

#[test]
fn a_broken_key_is_a_fault_and_moves_nothing_as_its_last_good_value_stays() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let file = plane.write("broken.json", &objects::slo_config(json!({"colocation-config": "{"})).to_string());
    let ran = run(&plane, &format!("plan -f {}", file.display()));
    assert_eq!(ran.code, 1);
    ran.assert_line("0 of 2 nodes would lend other amounts");
    ran.assert_line("broken.json:1: error[invalid-value]: colocation-config:");

    let file = plane.write("other.json", &objects::namespace("n").to_string());
    let ran = run(&plane, &format!("plan -f {}", file.display()));
    assert!(ran.code == 2 && ran.err.contains("nothing to plan"), "{ran:?}");
}

#[test]
fn a_file_with_no_cluster_in_it_is_no_basis_for_a_plan() {
    let candidate = concat!(env!("CARGO_MANIFEST_DIR"), "/integration-tests/recordings/candidate.yaml");
    for (from, cause) in [("/dev/null", "has no object that Headroom reads"), (candidate, "no nodes to plan for")] {
        let ran = Ran::of(Command::new(BINARY).args(["plan", "-f", candidate, "--from", from]));
        assert!(ran.code == 2 && ran.err.contains(cause), "{ran:?}");
    }
}

#[test]
fn a_live_cluster_is_recorded_and_backtested() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let (recording, page) = (plane.path("live.jsonl"), plane.path("report.html"));
    let candidate = plane.write("candidate.json", &settings(25).to_string());
    assert_eq!(run(&plane, &format!("record --for 0s -o {}", recording.display())).code, 0);
    let backtest = |page: &std::path::Path| {
        run(&plane, &format!("replay {} --with {} --html {}", recording.display(), candidate.display(), page.display()))
    };
    assert!(backtest(&recording).err.contains("would overwrite"));
    let ran = backtest(&page);
    assert!(ran.out.contains("128.0") && ran.out.contains("73.0"), "{ran:?}");
    assert!(std::fs::read_to_string(page).unwrap().contains("<svg"));
}

#[test]
fn a_recording_knows_which_key_kubectl_would_drop_and_plan_and_backtest_agree() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let burst = objects::slo_config(json!({"cpu-burst-config": {"clusterStrategy": {"policy": "auto"}}}));
    let manifest = plane.write("burst.json", &burst.to_string());
    let (manifest, recording) = (manifest.display(), plane.path("applied.jsonl"));
    let outcome = || {
        run(&plane, &format!("record --for 0s --force -o {}", recording.display())).ok();
        let plan = run(&plane, &format!("plan -f {manifest} --from {} -o json", recording.display()));
        let backtest = run(&plane, &format!("replay {} --with {manifest} -o json", recording.display())).json();
        assert_eq!(plan.code, run(&plane, &format!("plan -f {manifest}")).code, "the live cluster agrees");
        (plan.code, backtest["candidate"]["last"] == backtest["recorded"]["last"])
    };
    assert_eq!(outcome(), (0, true), "a key that kubectl did not apply stays");
    plane.kubectl(&["apply", "-f", &plane.write("old.json", &settings(80).to_string()).display().to_string()]);
    assert_eq!(outcome(), (1, false), "a key that it applied goes, and with it all lending");
}

/// `plan`, of `manifest` on a cluster that is given as text.
fn plan_from(cluster: &str, manifest: &Value) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifest.to_string()).unwrap();
    Ran::with_input(command("plan --from - -f").arg(file.path()), cluster)
}

fn job() -> Value {
    objects::pod("default", "job", "n", json!({BATCH_CPU: "30000"}))
}

#[test]
fn a_version_1_recording_cannot_know_what_kubectl_would_drop_and_shows_the_worse_outcome() {
    let recording = events::recording(1, &events::timed([(0, job())]), 1);
    let ran = plan_from(&recording, &objects::slo_config(json!({"cpu-burst-config": {}})));
    assert_eq!(ran.code, 1, "{ran:?}");
    ran.assert_line("a version 1 recording cannot tell whether kubectl apply would drop colocation-config");
}

#[test]
fn one_clock_that_is_ahead_does_not_make_a_harmful_plan_pass() {
    let named = |object: Value, name: &str| object.with(json!({"metadata": {"name": name}}));
    let others = [("steady", 0), ("ahead", 60)];
    let others = others.map(|(name, minute)| [named(events::node(), name), named(events::report("10", minute), name)]);
    let dump = [&[events::settings(json!({})), events::node(), events::report("10", 0), job()], others.as_flattened()];
    let ran =
        plan_from(&json!(dump.concat()).to_string(), &events::settings(json!({"cpuReclaimThresholdPercent": 20})));
    assert_eq!(ran.code, 1, "{ran:?}");
    ran.assert_line("n kubernetes.io/batch-cpu 1 30 50 -> 10");
}

#[test]
fn a_strict_resource_that_is_used_at_zero_is_refused_as_by_the_webhook() {
    let strict =
        team("red", "1").annotation("quota.scheduling.koordinator.sh/max-strict-check-resource-keys", r#"["memory"]"#);
    let stored = strict.clone().with(json!({"status": {"used": {"memory": "0"}}}));
    let ran =
        plan_from(&json!([events::node(), stored]).to_string(), &strict.with(json!({"spec": {"min": {"cpu": "2"}}})));
    assert_eq!(ran.code, 1, "{ran:?}");
    ran.assert_line("spec.max[memory]: max-strict-check-resource-keys lists");
}
