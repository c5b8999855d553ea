//! What is said of a profile that harms its pods: as an Event when it is stored, and to kubectl.

use headroom_model::{gates::Gate, kind, names};
use serde_json::{Value, json};

use crate::{
    Hook::{MutatePod, ValidatePod},
    testing::{merged, pod, review, with_webhooks},
};

fn class(name: &str, value: i32) -> Value {
    json!({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
}

fn profile(name: &str, spec: Value) -> Value {
    json!({"kind": kind::COLOCATION_PROFILE.name, "metadata": {"name": name}, "spec": spec})
}

fn batch() -> Value {
    profile("spot", json!({"qosClass": "BE", "priorityClassName": "batch"}))
}

#[test]
fn a_profile_that_would_get_its_pods_refused_is_reported_when_it_is_stored() {
    let parent = json!({"kind": "ElasticQuota", "metadata": {
        "name": "org", "namespace": "default", "labels": {"quota.scheduling.koordinator.sh/is-parent": "true"},
    }});
    for (spec, cause) in [
        (json!({"priorityClassName": "absent"}), "there is no such PriorityClass"),
        (json!({"qosClass": "BE", "priorityClassName": "prod"}), "the QoS BE needs"),
        (json!({"qosClass": "LS", "priorityClassName": "batch"}), "must have the QoS BE"),
        (json!({"qosClass": "LSR"}), "the QoS LSR needs koord-prod"),
        (json!({"patch": {"spec": {"priorityClassName": "prod"}}}), "the PriorityClass prod has 9000"),
        (json!({"labels": {names::QUOTA_NAME_LABEL: "org"}}), "pods belong in a leaf quota"),
        (json!({"annotations": {"a b": ""}}), "whose key the API server refuses"),
        (json!({"koordinatorPriority": -1}), "not a valid label value"),
    ] {
        with_webhooks(&[], &[class("prod", 9000), class("batch", 5000), parent.clone()], async |fixture| {
            fixture.store(&profile("p", merged(spec, json!({"selector": {"matchLabels": {"a": "b"}}})))).await;
            let events = fixture.events();
            assert!(events.len() == 1 && events[0].contains(cause), "{cause}: {events:?}");
        });
    }
}

#[test]
fn profiles_that_work_together_are_reported_only_once_their_priority_class_goes() {
    let halves = [profile("a", json!({"qosClass": "BE"})), profile("b", json!({"priorityClassName": "batch"}))];
    with_webhooks(&[], &[&halves[..], &[class("batch", 5000)]].concat(), async |fixture| {
        assert_eq!(fixture.events(), [""; 0]);
        fixture.delete::<headroom_model::views::priority_class::PriorityClass>("batch").await;
        assert!(fixture.events().iter().any(|event| event.contains("there is no such PriorityClass")));
    });
}

#[test]
fn kubectl_is_warned_of_a_batch_pod_that_still_asks_for_real_cores() {
    with_webhooks(&[], &[class("batch", 5000), batch()], async |fixture| {
        let mutated = fixture.create(MutatePod, &pod(json!({}), json!({"requests": {"cpu": "1"}}))).await.unwrap();
        let warnings = async |pod: &Value| {
            fixture.review(ValidatePod, &review(ValidatePod, Some(pod), None)).await.unwrap().warnings
        };
        assert_eq!(warnings(&mutated).await, [""; 0]);

        let pod_level = merged(mutated.clone(), json!({"spec": {"resources": {"requests": {"cpu": "1"}}}}));
        let mut defaulted = mutated;
        defaulted["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "100m".into();
        for (pod, cause) in [(pod_level, "pod-level spec.resources"), (defaulted, "a LimitRange default")] {
            let warning = warnings(&pod).await.concat();
            assert!(warning.starts_with("ClusterColocationProfile spot makes") && warning.contains(cause), "{warning}");
        }
    });
}

#[test]
fn two_gates_switch_off_the_annotation_and_the_gpu_shares() {
    let asking = pod(json!({}), json!({"requests": {names::BATCH_CPU: "1", names::GPU: "100"}}));
    with_webhooks(&[Gate::DisableExtendedResourceSpec, Gate::DisableDeviceResourceSpec], &[], async |fixture| {
        assert_eq!(fixture.create(MutatePod, &asking).await.as_ref(), Ok(&asking));
    });
}
