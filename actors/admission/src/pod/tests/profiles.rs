use std::time::Duration;

use headroom_model::gates::Gate;
use serde_json::{Value, json};

use crate::{
    Hook::{MutatePod, MutateReservation},
    testing::{assert_refused, merged, pod, review, with_webhooks},
};

pub fn profile(name: &str, spec: Value) -> Value {
    json!({"kind": "ClusterColocationProfile", "metadata": {"name": name}, "spec": spec})
}

fn namespace(name: &str, labels: Value) -> Value {
    json!({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

fn batch_class() -> Value {
    json!({"kind": "PriorityClass", "metadata": {"name": "koord-batch"}, "value": 5000, "preemptionPolicy": "Never"})
}

fn labelled(labels: Value) -> Value {
    pod(labels, json!({}))
}

#[test]
fn a_profile_sets_each_of_its_fields_and_its_patch_comes_last() {
    let spec = json!({
        "labels": {"team": "ml"}, "annotations": {"note": "n"},
        "labelKeysMapping": {"team": "owner"}, "annotationKeysMapping": {"note": "remark"},
        "labelSuffixes": {"team": "-batch", "absent": "-x"},
        "schedulerName": "koord-scheduler", "qosClass": "BE", "priorityClassName": "koord-batch", "koordinatorPriority": 7,
        "patch": {"metadata": {"annotations": {"note": "patched"}}},
    });
    with_webhooks(&[], &[profile("all", spec), batch_class()], async |webhooks| {
        let labels =
            json!({"team": "ml-batch", "owner": "ml", "koordinator.sh/qosClass": "BE", "koordinator.sh/priority": "7"});
        let want = merged(
            labelled(labels),
            json!({
                "metadata": {"annotations": {"note": "patched", "remark": "n"}},
                "spec": {"schedulerName": "koord-scheduler", "priorityClassName": "koord-batch", "priority": 5000, "preemptionPolicy": "Never"},
            }),
        );
        assert_eq!(webhooks.create(MutatePod, &labelled(json!({}))).await, Ok(want));
    });
}

#[test]
fn profiles_select_the_incoming_pod_and_apply_in_name_order() {
    let profiles = [
        profile("b", json!({"labelSuffixes": {"trail": "b"}})),
        profile("a", json!({"selector": {}, "labels": {"added": "yes"}, "labelSuffixes": {"trail": "a"}})),
        profile("c", json!({"selector": {"matchLabels": {"added": "yes"}}, "labelSuffixes": {"trail": "c"}})),
    ];
    with_webhooks(&[], &profiles, async |webhooks| {
        let admitted = webhooks.create(MutatePod, &labelled(json!({"trail": "x"}))).await.unwrap();
        assert_eq!(admitted["metadata"]["labels"]["trail"], "xab");
    });
}

#[test]
fn the_patch_holds_only_what_changed_and_an_update_changes_nothing() {
    let spec = json!({"patch": {"spec": {"containers": [{"name": "main", "image": "app", "workingDir": "/w"}]}}});
    with_webhooks(&[], &[profile("dir", spec)], async |webhooks| {
        let mut pod = labelled(json!({}));
        pod["spec"]["containers"][0]["fieldOfTheFuture"] = json!({"a": [1]});
        let patch = webhooks.review(MutatePod, &review(MutatePod, Some(&pod), None)).await.unwrap().patch;
        assert_eq!(patch.unwrap(), r#"[{"op":"add","path":"/spec/containers/0/workingDir","value":"/w"}]"#);
        assert_eq!(webhooks.update(MutatePod, &pod, &pod).await, Ok(pod));
    });
}

#[test]
fn a_namespace_selector_waits_for_a_namespace_that_the_watch_has_yet_to_bring() {
    let spec = json!({"namespaceSelector": {"matchLabels": {"colocate": "yes"}}, "labels": {"hit": "yes"}});
    with_webhooks(&[], &[profile("ns", spec), namespace("default", json!({}))], async |webhooks| {
        let inside = |name| merged(labelled(json!({})), json!({"metadata": {"namespace": name}}));
        assert_eq!(webhooks.create(MutatePod, &inside("default")).await, Ok(inside("default")));

        let (early, arrive) = (inside("new"), async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            webhooks.store(&namespace("new", json!({"colocate": "yes"}))).await;
        });
        let (admitted, ()) = tokio::join!(webhooks.create(MutatePod, &early), arrive);
        assert_eq!(admitted.unwrap()["metadata"]["labels"]["hit"], "yes");

        let admitted = webhooks.review(MutatePod, &review(MutatePod, Some(&inside("never")), None)).await.unwrap();
        assert_eq!(admitted.patch, None);
        assert_eq!(admitted.warnings, [r#"namespace "never" is not yet known, so profiles saw none of its labels"#]);
    });
}

#[test]
fn a_profile_with_an_invalid_selector_matches_nothing_and_is_reported() {
    for field in ["selector", "namespaceSelector"] {
        let spec = json!({field: {"matchExpressions": [{"key": "kind", "operator": "in"}]}, "labels": {"hit": "yes"}});
        with_webhooks(&[], &[profile("typo", spec), namespace("default", json!({}))], async |webhooks| {
            assert_eq!(webhooks.create(MutatePod, &labelled(json!({}))).await, Ok(labelled(json!({}))));
            let [event] = &webhooks.events()[..] else { panic!("{:?}", webhooks.events()) };
            assert!(event.starts_with(&format!(r#"spec.{field} is invalid, so the profile selects nothing: "in""#)));
        });
    }
}

#[test]
fn a_patch_of_the_wrong_type_refuses_pods_until_it_is_mended_and_an_unknown_field_only_warns() {
    let patching = |spec| profile("typed", json!({"patch": {"spec": spec}}));
    with_webhooks(&[], &[], async |webhooks| {
        let pod = labelled(json!({}));
        for (spec, field) in [
            (json!({"nodeSelector": {"a": 1}}), "nodeSelector.a"),
            (json!({"terminationGracePeriodSeconds": "7"}), "terminationGracePeriodSeconds"),
        ] {
            webhooks.store(&patching(spec)).await;
            let reason =
                format!("ClusterColocationProfile typed: spec.patch does not fit a pod: spec.{field}: invalid");
            for _ in 0..2 {
                assert_refused(webhooks.create(MutatePod, &pod).await, 500, &reason);
            }
        }
        webhooks.store(&patching(json!({"novel": 7}))).await;
        assert_eq!(webhooks.create(MutatePod, &pod).await.unwrap()["spec"]["novel"], 7);
    });
}

#[test]
fn mapping_a_key_that_the_pod_lacks_writes_nothing() {
    let spec = json!({"labelKeysMapping": {"absent": "kept"}, "annotationKeysMapping": {"absent": "new"}});
    with_webhooks(&[], &[profile("map", spec)], async |webhooks| {
        let pod = labelled(json!({"kept": "v"}));
        assert_eq!(webhooks.create(MutatePod, &pod).await, Ok(pod));
    });
}

#[test]
fn a_probability_is_drawn_for_each_pod() {
    with_webhooks(&[], &[profile("some", json!({"probability": "25%", "labels": {"hit": "yes"}}))], async |webhooks| {
        fastrand::seed(1);
        let (pod, mut hits) = (labelled(json!({})), 0);
        for _ in 0..1000 {
            hits += i32::from(webhooks.create(MutatePod, &pod).await.unwrap() != pod);
        }
        assert!((200..300).contains(&hits), "{hits}");
    });
}

#[test]
fn a_profile_that_cannot_be_applied_refuses_the_pod_and_is_named() {
    for (spec, reason) in [
        (json!({"priorityClassName": "gone"}), r#"spec.priorityClassName is "gone": there is no such PriorityClass"#),
        (json!({"probability": "half"}), r#"spec.probability is "half": it must be a whole number"#),
        (json!({"patch": {"spec": {"containers": [{}]}}}), r#"spec.patch.spec.containers has an item with no "name""#),
    ] {
        with_webhooks(&[], &[profile("bad", spec)], async |webhooks| {
            let outcome = webhooks.create(MutatePod, &labelled(json!({}))).await;
            assert_refused(outcome, 500, &format!("ClusterColocationProfile bad: {reason}"));
        });
    }
}

#[test]
fn a_reservation_takes_metadata_itself_and_the_rest_in_its_template_with_nothing_renamed() {
    let spec = json!({
        "namespaceSelector": {"matchLabels": {"never": "matched"}},
        "qosClass": "BE", "schedulerName": "s", "priorityClassName": "koord-batch", "patch": {"spec": {"ttl": "1h"}},
    });
    with_webhooks(&[Gate::ReservationMutatingWebhook], &[profile("r", spec), batch_class()], async |webhooks| {
        let bare = json!({"metadata": {"name": "r"}, "spec": {}});
        let changed = json!({"metadata": {"labels": {"koordinator.sh/qosClass": "BE"}}, "spec": {"ttl": "1h"}});
        assert_eq!(webhooks.create(MutateReservation, &bare).await, Ok(merged(bare.clone(), changed.clone())));

        let template = |spec| json!({"spec": {"template": {"spec": spec}}});
        let whole = merged(bare, template(pod(json!({}), json!({"requests": {"cpu": "1"}}))["spec"].take()));
        let scheduled = json!({"schedulerName": "s", "priorityClassName": "koord-batch", "priority": 5000, "preemptionPolicy": "Never"});
        let want = merged(merged(whole.clone(), changed), template(scheduled));
        assert_eq!(webhooks.create(MutateReservation, &whole).await, Ok(want));
        assert_eq!(webhooks.update(MutateReservation, &whole, &whole).await, Ok(whole));
    });
}
