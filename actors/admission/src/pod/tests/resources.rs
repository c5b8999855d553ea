use headroom_model::{
    gates::Gate,
    names::{
        BATCH_CPU, BATCH_MEMORY, CLASS_LABEL, GPU, GPU_CORE, GPU_MEMORY, GPU_MEMORY_RATIO, GPU_SHARED, MID_CPU,
        MID_MEMORY, QOS_LABEL,
    },
    views::colocation_profile::SKIP_RESOURCES_ANNOTATION,
};
use serde_json::{Value, json};

use super::profiles::profile;
use crate::{
    Hook::MutatePod,
    pod::resources::EXTENDED_SPEC_ANNOTATION,
    testing::{Fixture, assert_refused, merged, pod, with_webhooks},
};

async fn resources_of(webhooks: &Fixture, labels: Value, resources: Value) -> Value {
    webhooks.create(MutatePod, &pod(labels, resources)).await.unwrap()["spec"]["containers"][0]["resources"].take()
}

#[test]
fn batch_and_mid_pods_ask_for_lent_resources_and_others_keep_theirs() {
    with_webhooks(&[], &[profile("any", json!({}))], async |webhooks| {
        let asked = |cpu: &str, millis: &str, memory: &str| json!({"requests": {cpu: millis, memory: "1Gi"}});
        for (labels, want) in [
            (json!({CLASS_LABEL: "koord-batch"}), asked(BATCH_CPU, "1500", BATCH_MEMORY)),
            (json!({QOS_LABEL: "BE"}), asked(BATCH_CPU, "1500", BATCH_MEMORY)),
            (json!({CLASS_LABEL: "koord-mid", QOS_LABEL: "BE"}), asked(MID_CPU, "1500", MID_MEMORY)),
            (json!({CLASS_LABEL: "koord-free"}), asked("cpu", "1.5", "memory")),
            (json!({}), asked("cpu", "1.5", "memory")),
        ] {
            assert_eq!(resources_of(webhooks, labels, asked("cpu", "1.5", "memory")).await, want);
        }
    });
}

#[test]
fn init_containers_and_overhead_are_renamed_and_a_lone_limit_becomes_the_request() {
    with_webhooks(&[], &[profile("any", json!({}))], async |webhooks| {
        let init = |resources| json!([{"name": "init", "resources": resources}]);
        let spec = json!({"priority": 5000, "initContainers": init(json!({"limits": {"cpu": 2}})), "overhead": {"cpu": "10m"}});
        let admitted =
            webhooks.create(MutatePod, &merged(pod(json!({}), json!({})), json!({"spec": spec}))).await.unwrap();
        let two_cores = json!({"limits": {BATCH_CPU: "2k"}, "requests": {BATCH_CPU: "2k"}});
        assert_eq!(admitted["spec"]["initContainers"], init(two_cores));
        assert_eq!(admitted["spec"]["overhead"], json!({BATCH_CPU: "10"}));

        let best_effort = resources_of(webhooks, json!({}), json!({"limits": {BATCH_CPU: "5"}})).await;
        assert_eq!(best_effort["requests"], json!({BATCH_CPU: "5"}));
    });
}

#[test]
fn renaming_needs_a_selecting_profile_even_one_not_drawn_and_no_objection() {
    let (undrawn, skip) =
        (json!({"probability": 0}), json!({"metadata": {"annotations": {SKIP_RESOURCES_ANNOTATION: ""}}}));
    for (gates, profiles, name) in [
        (vec![], vec![], "memory"),
        (vec![], vec![profile("a", undrawn.clone())], BATCH_MEMORY),
        (vec![], vec![profile("a", json!({})), merged(profile("b", undrawn), skip)], "memory"),
        (vec![Gate::ColocationProfileSkipMutatingResources], vec![profile("a", json!({}))], "memory"),
    ] {
        with_webhooks(&gates, &profiles, async |webhooks| {
            let resources =
                resources_of(webhooks, json!({QOS_LABEL: "BE"}), json!({"requests": {"memory": "1Gi"}})).await;
            assert_eq!(resources, json!({"requests": {name: "1Gi"}}));
        });
    }
}

#[test]
fn a_quantity_that_a_patch_miswrote_is_refused_by_its_path() {
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "two"}}}]}});
    with_webhooks(&[], &[profile("a", json!({"qosClass": "BE", "patch": patch}))], async |webhooks| {
        let outcome = webhooks.create(MutatePod, &pod(json!({}), json!({}))).await;
        assert_refused(
            outcome,
            500,
            r#"spec.containers[0].resources.limits.cpu cannot be read: "two" is not a quantity"#,
        );
    });
}

#[test]
fn the_annotation_repeats_batch_amounts_and_replaces_a_stale_one() {
    with_webhooks(&[], &[], async |webhooks| {
        let annotation_of = async |stored: Option<&str>, resources| {
            let pod = merged(
                pod(json!({}), resources),
                json!({"metadata": {"annotations": {EXTENDED_SPEC_ANNOTATION: stored}}}),
            );
            Ok(webhooks.create(MutatePod, &pod).await?["metadata"]["annotations"][EXTENDED_SPEC_ANNOTATION].take())
        };
        let batch = json!({"requests": {BATCH_CPU: "1000", MID_CPU: "1"}, "limits": {BATCH_MEMORY: "1Gi"}});
        let text = r#"{"containers":{"main":{"limits":{"kubernetes.io/batch-memory":"1Gi"},"requests":{"kubernetes.io/batch-cpu":"1k"}}}}"#;
        assert_eq!(annotation_of(None, batch).await, Ok(json!(text)));
        assert_eq!(annotation_of(None, json!({})).await, Ok(Value::Null));
        assert_eq!(annotation_of(Some(text), json!({})).await, Ok(json!("{}")));
        let reason = format!(r#"metadata.annotations[{EXTENDED_SPEC_ANNOTATION}] is "{{\n": it must be JSON"#);
        assert_refused(annotation_of(Some("{\n"), json!({})).await, 500, &reason);
    });
}

#[test]
fn a_gpu_request_is_spelt_out_and_spread_over_its_whole_gpus() {
    with_webhooks(&[], &[], async |webhooks| {
        let both = |amounts: &Value| json!({"requests": amounts, "limits": amounts});
        for (asked, added) in [
            (json!({GPU: "300"}), json!({GPU: null, GPU_CORE: "300", GPU_MEMORY_RATIO: "300", GPU_SHARED: "3"})),
            (json!({GPU_CORE: "200"}), json!({GPU_SHARED: "2"})),
            (json!({GPU_CORE: "200", GPU_MEMORY_RATIO: "50"}), json!({GPU_SHARED: "1"})),
            (json!({GPU_MEMORY_RATIO: "250"}), json!({GPU_SHARED: "1"})),
            (json!({GPU_MEMORY: "8Gi"}), json!({GPU_SHARED: "1"})),
            (json!({GPU_CORE: "400", GPU_SHARED: "8"}), json!({})),
            (json!({"nvidia.com/gpu": "2"}), json!({})),
        ] {
            assert_eq!(resources_of(webhooks, json!({}), both(&asked)).await, both(&merged(asked, added)));
        }
    });
}
