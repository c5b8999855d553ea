use headroom_model::{
    gates::Gate,
    names::PREEMPTIBLE_LABEL,
    views::{
        Pod,
        quota::{NAMESPACES_ANNOTATION, Quota, TREE_LABEL},
        quota_profile::QuotaProfile,
    },
};

use super::*;
use crate::{
    Hook::{MutatePod, ValidatePod},
    testing::{assert_refused, options, with_options, with_webhooks},
};

fn org_of_default() -> Value {
    annotated(org(), NAMESPACES_ANNOTATION, r#"["default"]"#)
}

#[test]
fn a_pod_cannot_join_a_parent_quota_by_label_or_by_namespace() {
    with_webhooks(&[], &[org_of_default()], async |fixture| {
        for label in ["org", ""] {
            assert_refused(fixture.create(ValidatePod, &pod("p", label, 1)).await, 400, "default/org is a parent");
        }
        let unknown = fixture.create(ValidatePod, &pod("p", "unknown", 1)).await.unwrap();
        assert_refused(fixture.update(ValidatePod, &unknown, &pod("p", "org", 1)).await, 400, "is a parent");
    });
}

#[test]
fn gates_let_a_pod_use_a_parent_or_ignore_its_namespace() {
    for (gate, label) in [(Gate::SupportParentQuotaSubmitPod, "org"), (Gate::DisableDefaultQuota, "")] {
        with_webhooks(&[gate], &[org_of_default()], async |fixture| {
            fixture.create(ValidatePod, &pod("p", label, 1)).await.unwrap();
        });
    }
}

#[test]
fn a_pod_already_in_a_parent_can_change_anything_but_whether_it_is_preemptible() {
    with_webhooks(&[], &[org()], async |fixture| {
        let old = pod("p", "org", 1);
        fixture.update(ValidatePod, &old, &labelled(old.clone(), "app", "web")).await.unwrap();
        let pinned = fixture.update(ValidatePod, &old, &labelled(old.clone(), PREEMPTIBLE_LABEL, "false")).await;
        assert_refused(pinned, 400, r#"preemptible] is "false": it cannot be changed"#);
    });
}

fn tree_on(selector: Value) -> [Value; 2] {
    let metadata = json!({"name": "gpu", "namespace": "default", "labels": {TREE_LABEL: "t"}});
    let leaf = annotated(labelled(quota("leaf", "", 0, 9), TREE_LABEL, "t"), NAMESPACES_ANNOTATION, r#"["default"]"#);
    [leaf, json!({"kind": "ElasticQuotaProfile", "metadata": metadata, "spec": {"nodeSelector": selector}})]
}

fn requiring(pod: &Value, terms: Value) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    merged(pod.clone(), json!({"spec": {"affinity": {"nodeAffinity": required}}}))
}

#[test]
fn every_term_of_a_pod_in_a_tree_requires_the_trees_nodes() {
    let (pool, fast) =
        (json!({"key": "pool", "operator": "In", "values": ["gpu"]}), json!({"key": "fast", "operator": "Exists"}));
    let objects = tree_on(json!({"matchLabels": {"pool": "gpu"}, "matchExpressions": [fast]}));
    with_webhooks(&[Gate::MultiQuotaTree], &objects, async |fixture| {
        let (bare, own) = (pod("p", "", 1), json!({"key": "zone", "operator": "Exists"}));
        let tied = requiring(&bare, json!([{"matchExpressions": [pool, fast]}]));
        assert_eq!(fixture.create(MutatePod, &bare).await, Ok(tied));

        let given = requiring(&bare, json!([{"matchExpressions": [own]}, {"matchFields": [own]}]));
        let terms =
            json!([{"matchExpressions": [own, pool, fast]}, {"matchFields": [own], "matchExpressions": [pool, fast]}]);
        assert_eq!(fixture.create(MutatePod, &given).await, Ok(requiring(&bare, terms)));
    });
}

#[test]
fn a_pod_is_left_alone_without_the_gate_or_where_its_tree_has_every_node() {
    for (gates, selector) in [(&[][..], json!({"matchLabels": {"a": "b"}})), (&[Gate::MultiQuotaTree], json!({}))] {
        with_webhooks(gates, &tree_on(selector), async |fixture| {
            assert_eq!(fixture.create(MutatePod, &pod("p", "leaf", 1)).await, Ok(pod("p", "leaf", 1)));
        });
    }
}

#[test]
fn a_trees_invalid_selector_is_named() {
    let objects = tree_on(json!({"matchExpressions": [{"key": "a", "operator": "Is"}]}));
    with_webhooks(&[Gate::MultiQuotaTree], &objects, async |fixture| {
        assert_refused(fixture.create(MutatePod, &pod("p", "leaf", 1)).await, 500, "ElasticQuotaProfile default/gpu");
    });
}

#[test]
fn only_the_kinds_that_the_gates_need_are_watched() {
    let quota_hooks = [Gate::ElasticMutatingWebhook, Gate::ElasticValidatingWebhook];
    for (on, off, expected) in [
        (&[][..], &[][..], [true, true, false]),
        (&[Gate::MultiQuotaTree], &quota_hooks, [true, false, true]),
        (&[Gate::SupportParentQuotaSubmitPod], &quota_hooks, [false; 3]),
    ] {
        let mut options = options(on);
        options.gates = off.iter().fold(options.gates, |gates, gate| gates.with(*gate, false));
        with_options(options, &[], async |Fixture { handle, .. }| {
            let (quotas, pods) = (handle.store::<Quota>().is_synced(), handle.store::<Pod>().is_synced());
            assert_eq!([quotas, pods, handle.store::<QuotaProfile>().is_synced()], expected, "{on:?}");
        });
    }
}
