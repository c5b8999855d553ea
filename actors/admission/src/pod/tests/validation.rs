use headroom_model::{
    gates::Gate,
    names::{
        BATCH_MEMORY, CLASS_LABEL, GPU, GPU_CORE, GPU_MEMORY, GPU_MEMORY_RATIO, GPU_SHARED, NPU_CORE, PRIORITY_LABEL,
        QOS_LABEL,
    },
};
use headroom_runtime::Page;
use serde_json::{Value, json};

use crate::{
    Hook::ValidatePod,
    Refusal,
    pod::RequiredLabels,
    testing::{assert_refused, merged, pod, with_webhooks},
};

const RESERVE_POD: &str = "scheduling.koordinator.sh/reserve-pod";

fn asking(labels: Value, requests: Value) -> Value {
    pod(labels, json!({"requests": requests}))
}

fn relabelled(pod: &Value, labels: Value) -> Value {
    merged(pod.clone(), json!({"metadata": {"labels": labels}}))
}

#[track_caller]
fn assert_outcome(outcome: Result<Value, Refusal>, reason: Option<&str>) {
    match reason {
        Some(reason) => assert_refused(outcome, 400, reason),
        None => drop(outcome.unwrap()),
    }
}

#[test]
fn a_pod_may_not_pose_as_a_reservation() {
    with_webhooks(&[], &[], async |webhooks| {
        let plain = asking(json!({}), json!({}));
        let posing = merged(plain.clone(), json!({"metadata": {"annotations": {RESERVE_POD: "false"}}}));
        let reason = format!(r#"metadata.annotations[{RESERVE_POD}] is "false": only the scheduler's stand-in"#);
        assert_refused(webhooks.create(ValidatePod, &posing).await, 400, &reason);
        assert_refused(webhooks.update(ValidatePod, &plain, &posing).await, 400, &reason);
    });
}

#[test]
fn qos_class_and_requests_must_go_together() {
    with_webhooks(&[], &[], async |webhooks| {
        let is = |qos, class| json!({QOS_LABEL: qos, CLASS_LABEL: class});
        for (labels, requests, reason) in [
            (is("BE", "koord-batch"), json!({BATCH_MEMORY: "1"}), None),
            (is("LS", "koord-batch"), json!({BATCH_MEMORY: "0"}), None),
            (
                is("LS", "koord-batch"),
                json!({BATCH_MEMORY: "1"}),
                Some(r#"qosClass] is "LS": a pod that requests kubernetes.io/batch-memory must have the QoS BE"#),
            ),
            (
                json!({QOS_LABEL: "BE"}),
                json!({}),
                Some("spec.priority is not set: that makes the priority class none, and the QoS BE needs"),
            ),
            (
                is("BE", "koord-prod"),
                json!({}),
                Some(r#"priority-class] is "koord-prod": that makes the priority class koord-prod, and the QoS BE"#),
            ),
            (is("LSR", "koord-prod"), json!({"cpu": "2"}), None),
            (is("LSR", "koord-mid"), json!({"cpu": "2"}), Some("koord-mid, and the QoS LSR needs koord-prod")),
            (is("LSE", "koord-mid"), json!({"cpu": "2"}), None),
            (
                is("LSE", "koord-prod"),
                json!({"cpu": "1.5"}),
                Some(r#"requests[cpu] is "1500m": the QoS LSE pins cores"#),
            ),
            (
                is("LSR", "koord-free"),
                json!({}),
                Some(r#"needs koord-prod; the sum of resources.requests[cpu] is "0": the QoS LSR pins"#),
            ),
        ] {
            assert_outcome(webhooks.create(ValidatePod, &asking(labels, requests)).await, reason);
        }
    });
}

#[test]
fn qos_class_and_the_priority_label_cannot_change() {
    let old =
        merged(asking(json!({QOS_LABEL: "LS", PRIORITY_LABEL: "1"}), json!({})), json!({"spec": {"priority": 9000}}));
    with_webhooks(&[], &[], async |webhooks| {
        for (labels, reason) in [
            (json!({QOS_LABEL: null}), Some(r#"qosClass] is not set: it cannot change, and was "LS""#)),
            (
                json!({CLASS_LABEL: "koord-mid"}),
                Some("the priority class koord-mid, and it cannot change from koord-prod"),
            ),
            (json!({CLASS_LABEL: "koord-prod"}), None),
            (json!({PRIORITY_LABEL: "2"}), Some(r#"priority] is "2": it cannot change, and was "1""#)),
        ] {
            assert_outcome(webhooks.update(ValidatePod, &old, &relabelled(&old, labels)).await, reason);
        }
    });
    with_webhooks(&[Gate::ColocationProfileSkipValidatingPriority], &[], async |webhooks| {
        assert_outcome(webhooks.update(ValidatePod, &old, &relabelled(&old, json!({PRIORITY_LABEL: "2"}))).await, None);
    });
}

#[test]
fn gpu_requests_are_checked_only_behind_their_gate() {
    let cases = [
        (json!({GPU: "200"}), None),
        (
            json!({GPU: "50", GPU_SHARED: "1"}),
            Some(
                r#"spec.containers[0].resources.requests[koordinator.sh/gpu] is "50": it cannot be requested together"#,
            ),
        ),
        (json!({GPU: "0"}), Some(r#"gpu] is "0": it must be above zero"#)),
        (json!({GPU: "150"}), Some("must be a multiple of 100")),
        (json!({GPU_SHARED: "0", GPU_MEMORY: "1Gi"}), Some(r#"gpu.shared] is "0": it must be above zero"#)),
        (json!({GPU_SHARED: "2"}), Some("it needs exactly one of")),
        (json!({GPU_SHARED: "2", GPU_MEMORY: "1Gi", GPU_MEMORY_RATIO: "50"}), Some("it needs exactly one of")),
        (
            json!({GPU_SHARED: "2", GPU_MEMORY: "1Gi", GPU_CORE: "51"}),
            Some(r#"gpu-core] is "51": it must divide evenly among the 2"#),
        ),
        (json!({GPU_SHARED: "2", GPU_MEMORY_RATIO: "51"}), Some(r#"ratio] is "51": it must divide evenly"#)),
        (json!({GPU_SHARED: "2", GPU_MEMORY_RATIO: "50", GPU_CORE: "100"}), None),
        (json!({GPU_SHARED: "2", NPU_CORE: "1"}), None),
    ];
    for gates in [&[Gate::ValidatePodDeviceResource][..], &[]] {
        with_webhooks(gates, &[], async |webhooks| {
            for (requests, reason) in &cases {
                let outcome = webhooks.create(ValidatePod, &asking(json!({}), requests.clone())).await;
                assert_outcome(outcome, reason.filter(|_| !gates.is_empty()));
            }
        });
    }
}

fn label_rules(enable: &str, rules: &str) -> Value {
    let metadata = json!({"namespace": "koordinator-system", "name": "pod-enhanced-validator-config"});
    json!({"kind": "ConfigMap", "metadata": metadata, "data": {"enable": enable, "rules": rules}})
}

const OWNED: &str = r#"[{"name": "owned", "requiredLabels": ["team"], "namespaceWhitelist": ["free"]}]"#;
const UNOWNED: &str = r#"metadata.labels[team] is not set: the rule "owned" requires it"#;

#[test]
fn a_required_label_is_needed_unless_the_namespace_or_the_pod_is_exempt() {
    let (rules, bare) = ([label_rules(" True\r\n", &format!("\u{feff}{OWNED}"))], asking(json!({}), json!({})));
    with_webhooks(&[Gate::EnablePodEnhancedValidator], &rules, async |webhooks| {
        for (metadata, reason) in [
            (json!({}), Some(UNOWNED)),
            (json!({"labels": {"team": ""}}), None),
            (json!({"namespace": "free"}), None),
            (json!({"labels": {"pod.koordinator.sh/skip-enhanced-validation": "true"}}), None),
        ] {
            assert_outcome(
                webhooks.create(ValidatePod, &merged(bare.clone(), json!({"metadata": metadata}))).await,
                reason,
            );
        }
        let owned = relabelled(&bare, json!({"team": "ml"}));
        assert_outcome(webhooks.update(ValidatePod, &owned, &bare).await, Some(UNOWNED));
    });
    with_webhooks(&[], &rules, async |webhooks| assert_outcome(webhooks.create(ValidatePod, &bare).await, None));
}

#[test]
fn broken_label_rules_are_reported_and_the_last_good_ones_apply_until_switched_off() {
    with_webhooks(&[Gate::EnablePodEnhancedValidator], &[label_rules("true", OWNED)], async |webhooks| {
        let bare = asking(json!({}), json!({}));
        for (enable, reason) in [("true", Some(UNOWNED)), ("false", None), ("true", Some(UNOWNED))] {
            webhooks.store(&label_rules(enable, "- name: yaml")).await;
            assert_outcome(webhooks.create(ValidatePod, &bare).await, reason);
        }
        assert!(webhooks.events()[0].starts_with(r#"the key "rules" is not a JSON list of rules"#));
        webhooks.delete::<RequiredLabels>("koordinator-system/pod-enhanced-validator-config").await;
        assert_outcome(webhooks.create(ValidatePod, &bare).await, None);
    });
}

#[test]
fn a_pod_that_breaks_every_rule_already_can_be_updated_but_not_made_worse() {
    let gates = [Gate::ValidatePodDeviceResource, Gate::EnablePodEnhancedValidator];
    with_webhooks(&gates, &[label_rules("true", OWNED)], async |webhooks| {
        let old = asking(json!({QOS_LABEL: "LSR"}), json!({"cpu": "500m", BATCH_MEMORY: "1", GPU: "0"}));
        let mut old = merged(old, json!({"metadata": {"annotations": {RESERVE_POD: "true"}}}));
        let updated = relabelled(&old, json!({"free": "text"}));
        assert_outcome(webhooks.update(ValidatePod, &old, &updated).await, None);
        old["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("1");
        assert_outcome(
            webhooks.update(ValidatePod, &old, &updated).await,
            Some(r#"is "500m": the QoS LSR pins cores"#),
        );
    });
}

#[test]
fn the_first_failing_group_ends_the_review_and_each_that_ran_is_timed() {
    with_webhooks(&[], &[], async |webhooks| {
        assert_outcome(webhooks.create(ValidatePod, &asking(json!({QOS_LABEL: "BE"}), json!({}))).await, Some("BE"));
        let page = webhooks.handle.metrics.render(Page::Internal).unwrap();
        let counts = page
            .lines()
            .filter_map(|line| line.strip_prefix("koord_manager_webhook_webhook_duration_milliseconds_count"));
        let timed = |(step, status)| {
            format!(
                r#"{{object_type="pod",operation="CREATE",plugin_name="{step}",status="{status}",webhook_type="validate"}} 1"#
            )
        };
        let want = [("ClusterColocationProfile", "rejected"), ("ClusterReservation", "allowed")].map(timed);
        assert_eq!(counts.collect::<Vec<_>>(), want);
    });
}
