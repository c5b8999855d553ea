use headroom_harness::{eventually, eventually_eq, headroom};

use super::*;

#[test]
fn a_node_is_explained_term_by_term_and_comes_to_what_the_operator_stores() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let text = run(&plane, "explain node web-1");
    assert_eq!(text.code, 0, "{text:?}");
    for line in [
        "- safety margin (reclaim threshold: CPU 60%, memory 65%) 40 35Gi",
        "default/web (usage) 8 4Gi",
        "= batch 50 56Gi",
        "not written yet",
        "enable true cluster",
    ] {
        text.assert_line(line);
    }
    eventually("its six lists are logged", || plane.requests().len() >= 6);
    for request in plane.requests() {
        assert!(request.verb == "list" && request.uri.contains("fieldSelector="), "it fetched more: {}", request.uri);
    }
    run(&plane, "explain node spot-1").assert_line("cpuReclaimThresholdPercent 80 rule nodeConfigs[0] (spot)");
    run(&plane, "explain node").assert_line("spot-1 spot lending");

    let manager = headroom!(&plane).start();
    let decided = run(&plane, "explain node web-1 -o json").json()["batch"]["amount"].clone();
    assert_eq!(decided, json!({"cpu": 50_000, "memory": 56_i64 << 30}));
    eventually_eq("the operator agrees", decided["cpu"].as_i64(), || stored(&plane, "web-1", BATCH_CPU));
    drop(manager);

    let difference = || run(&plane, "explain node web-1 -o json").json()["stored"][0]["difference"].clone();
    eventually_eq("nothing differs", Value::Null, difference);
    plane.apply(&objects::report("web-1", "3", "5Gi"));
    eventually_eq("a small change waits", json!("underThreshold"), difference);
    plane.apply(&objects::report("web-1", "55", "5Gi"));
    eventually("a shortfall shows", || run(&plane, "explain node web-1").out.contains("raised to zero"));
    run(&plane, "explain node web-1").assert_line("= remainder, raised to zero -3 56Gi");
    plane.patch(objects::SLO_CONFIG, &json!({"data": {"colocation-config": "{"}}));
    eventually_eq("a broken key freezes", json!("frozen"), difference);
    plane.patch("NodeMetric/web-1", &json!({"status": {"updateTime": "2020-01-01T00:00:00Z"}}));
    eventually_eq("a stale report withdraws", json!("withdrawn"), difference);

    let unknown = run(&plane, "explain node wbe-1");
    assert_eq!((unknown.code, &*unknown.err), (1, "error: there is no node wbe-1; did you mean web-1?\n"));
}

#[test]
fn a_share_is_explained_round_by_round_and_comes_to_what_the_operator_stores() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let text = run(&plane, "explain quota red");
    for line in [
        "koordinator-root-quota > red",
        "it starts at the smaller 20",
        "+ round 1: 120 x weight 200 / 400 60",
        "= share 80",
        "in its runtime annotation -",
    ] {
        text.assert_line(line);
    }
    run(&plane, "explain quota").assert_line("blue 60 200 150 - 120");
    plane.create(&objects::quota("default", "open", json!({}), json!({"cpu": "1844674407370955161"})));
    run(&plane, "explain quota").assert_line("open - unlimited - - -");
    assert!(run(&plane, "explain quota rde").err.contains("did you mean red?"));

    let _manager = headroom!(&plane).start();
    let share = run(&plane, "explain quota default/red -o json").json()["share"]["cpu"].as_i64();
    assert_eq!(share, Some(80_000));
    eventually_eq("the operator agrees", share, || stored_share(&plane, "red"));
}

#[test]
fn what_kubectl_prints_is_explained_as_the_live_cluster_is() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let dump = plane.kubectl(&["get", "nodes,nodemetrics,pods,configmaps,elasticquotas", "-A", "-o", "yaml"]);
    let file = plane.write("cluster.yaml", &format!("\u{feff}{}", dump.replace('\n', "\r\n")));
    for (subject, part) in [("node web-1", "batch"), ("node spot-1", "settings"), ("quota", "quotas")] {
        let live = run(&plane, &format!("explain {subject} -o json")).json();
        let from_file = run(&plane, &format!("explain {subject} -o json --from {}", file.display())).json();
        assert!(!live[part].is_null());
        assert_eq!(from_file[part], live[part], "{subject}");
    }
}

#[test]
fn a_node_shows_what_batch_pods_have_taken() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    plane.patch("Node/spot-1", &json!({"status": {"allocatable": {BATCH_CPU: "78k"}}}));
    run(&plane, "explain node spot-1").assert_line("kubernetes.io/batch-cpu 78 1 30 48");
}

#[test]
fn a_missing_crd_or_koordlet_is_named_with_what_to_install() {
    use headroom_model::kind::NODE_METRIC;
    let plane = ControlPlane::start_without(&[NODE_METRIC]);
    plane.create(&objects::node("n", "1", "1Gi"));
    let ran = run(&plane, "explain node");
    assert!(ran.err.contains("not installed: nodemetrics.slo.koordinator.sh; install Koordinator's"), "{ran:?}");
    plane.install_crds(&[NODE_METRIC]);
    plane.create(&objects::object(NODE_METRIC, "", "n"));
    let ran = run(&plane, "explain node n");
    assert!(ran.err.contains("koordlet has reported no usage") && !ran.err.contains("CRDs"), "{ran:?}");
}
