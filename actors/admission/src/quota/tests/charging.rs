use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::future::join_all;
use headroom_model::{
    gates::Gate,
    names::BATCH_CPU,
    views::quota::{ADMISSION_ANNOTATION, DEFAULT, Figure},
};

use super::*;
use crate::{
    Hook::ValidatePod,
    testing::{assert_refused, with_webhooks},
};

const CHARGING: &[Gate] = &[Gate::EnableQuotaAdmission];

fn child_request() -> &'static str {
    Figure::ChildRequest.annotation().unwrap()
}

fn charged(fixture: &Fixture) -> Value {
    stored(fixture, "team")["metadata"]["annotations"][child_request()].clone()
}

fn count_writes(fixture: &Fixture) -> impl Fn() -> usize {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    fixture.cluster.on_write(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
    move || count.load(Ordering::Relaxed)
}

/// Stores a change that the watch has yet to deliver.
fn store_unseen(fixture: &Fixture, quota: Value) {
    fixture.cluster.apply(kind::QUOTA, "default/team".into(), quota);
}

#[test]
fn pods_that_wait_together_are_charged_in_one_write_as_far_as_they_fit() {
    with_webhooks(CHARGING, &[quota("team", "", 0, 5)], async |fixture| {
        let (writes, pods) = (count_writes(fixture), [pod("a", "team", 3), pod("b", "team", 3), pod("c", "team", 2)]);
        let mut outcomes = join_all(pods.iter().map(|pod| fixture.create(ValidatePod, pod))).await;
        let reason =
            r#"requests[cpu] is "3": exceeded quota default/team, which is charged 3 of the 5 in its spec.max"#;
        assert_refused(outcomes.remove(1), 400, reason);
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
        assert_eq!((charged(fixture), writes()), (json!(r#"{"cpu":"5"}"#), 1));
    });
}

#[test]
fn a_pod_is_judged_on_the_stored_charge_even_when_the_watch_is_behind() {
    let using = |cpu: u32| annotated(quota("team", "", 0, 5), child_request(), &json!({"cpu": cpu}).to_string());
    with_webhooks(CHARGING, &[using(0)], async |fixture| {
        store_unseen(fixture, using(5));
        assert_refused(fixture.create(ValidatePod, &pod("a", "team", 1)).await, 400, "charged 5 of the 5");
        store_unseen(fixture, using(2));
        fixture.create(ValidatePod, &pod("a", "team", 1)).await.unwrap();
        assert_eq!(charged(fixture), r#"{"cpu":"3"}"#);
    });
}

#[test]
fn a_dry_run_is_judged_and_not_charged() {
    with_webhooks(CHARGING, &[quota("team", "", 0, 5)], async |fixture| {
        let writes = count_writes(fixture);
        dry_run(fixture, ValidatePod, &pod("a", "team", 5)).await.unwrap();
        assert_refused(dry_run(fixture, ValidatePod, &pod("a", "team", 6)).await, 400, "charged 0 of the 5");
        assert_eq!(writes(), 0);
    });
}

#[test]
fn the_admission_annotation_replaces_max_and_must_parse() {
    let limited = |limit| annotated(quota("team", "", 0, 5), ADMISSION_ANNOTATION, limit);
    with_webhooks(CHARGING, &[limited(r#"{"cpu": 2}"#)], async |fixture| {
        assert_refused(fixture.create(ValidatePod, &pod("a", "team", 3)).await, 400, "0 of the 2 in its quota.sch");
        fixture.store(&limited("2 cores")).await;
        assert_refused(fixture.create(ValidatePod, &pod("a", "team", 1)).await, 400, "admission is not valid");
    });
}

#[test]
fn a_missing_or_ambiguous_quota_refuses_the_pod() {
    let twin = merged(quota("team", "", 0, 5), json!({"metadata": {"namespace": "other"}}));
    with_webhooks(CHARGING, &[quota("team", "", 0, 5), twin], async |fixture| {
        assert_refused(fixture.create(ValidatePod, &pod("a", "gone", 1)).await, 400, "no ElasticQuota has this name");
        assert_refused(fixture.create(ValidatePod, &pod("a", "team", 1)).await, 400, "default/team and other/team");
    });
}

#[test]
fn built_in_quotas_and_resources_outside_max_cost_no_write() {
    let only =
        |name, resource: &str| merged(quota(name, "", 0, 1), json!({"spec": {"max": {"cpu": null, resource: 1}}}));
    with_webhooks(
        CHARGING,
        &[quota(DEFAULT, "", 0, 1), only("ram", "memory"), only("odd", "x.io/y")],
        async |fixture| {
            let (writes, requests) = (count_writes(fixture), json!({"requests": {"cpu": 9, "x.io/y": 9}}));
            for quota in ["", DEFAULT, "ram", "odd"] {
                fixture
                    .create(ValidatePod, &testing::pod(json!({QUOTA_NAME_LABEL: quota}), requests.clone()))
                    .await
                    .unwrap();
            }
            assert_eq!(writes(), 0);
        },
    );
}

#[test]
fn replacements_apply_only_with_both_of_their_gates() {
    let team = merged(quota("team", "", 0, 5), json!({"spec": {"max": {BATCH_CPU: 5000, "memory": 9}}}));
    let pod = testing::pod(json!({QUOTA_NAME_LABEL: "team"}), json!({"requests": {"cpu": 2, "memory": 1}}));
    let pod = annotated(
        pod,
        headroom_model::names::REPLACE_RESOURCES_ANNOTATION,
        "cpu: kubernetes.io/batch-cpu, nonsense, memory:",
    );
    let gates =
        [Gate::EnableQuotaAdmission, Gate::ElasticQuotaEvaluationTransformPod, Gate::ReplaceResourcesTransformer];
    for (gates, expected) in [(&gates[..], json!({BATCH_CPU: "2k"})), (&gates[..2], json!({"cpu": "2", "memory": "1"}))]
    {
        with_webhooks(gates, std::slice::from_ref(&team), async |fixture| {
            fixture.create(ValidatePod, &pod).await.unwrap();
            assert_eq!(charged(fixture), expected.to_string());
        });
    }
}

fn stored_pod(fixture: &Fixture, name: &str) -> Value {
    fixture.cluster.object(kind::POD, &format!("default/{name}")).unwrap()
}

#[test]
fn an_update_is_charged_for_what_it_adds_to_a_quota() {
    let objects = [quota("team", "", 0, 4), quota("other", "", 0, 9), pod("a", "team", 0), pod("b", "other", 3)];
    with_webhooks(&[Gate::EnableQuotaAdmission], &objects, async |fixture| {
        let resize = async |old: &Value, cpu: u32| {
            let new = merged(old.clone(), json!({"spec": pod("", "", cpu)["spec"]}));
            let review =
                merged(review(Hook::ValidatePod, Some(&new), Some(old)), json!({"request": {"subResource": "resize"}}));
            fixture.review(Hook::ValidatePod, &review).await
        };
        let (a, b) = (stored_pod(fixture, "a"), stored_pod(fixture, "b"));
        assert_refused(resize(&a, 5).await, 400, "exceeded quota default/team");
        resize(&a, 2).await.unwrap();
        let moved = labelled(b.clone(), QUOTA_NAME_LABEL, "team");
        assert_refused(fixture.update(Hook::ValidatePod, &b, &moved).await, 400, "is charged 2 of the 4");
        resize(&b, 1).await.unwrap();
        fixture.update(Hook::ValidatePod, &b, &labelled(b.clone(), "any", "label")).await.unwrap();
        assert_eq!(stored(fixture, "other")["metadata"]["annotations"], Value::Null);
    });
}

#[test]
fn the_charge_for_a_pod_that_was_never_stored_refuses_no_other() {
    with_webhooks(&[Gate::EnableQuotaAdmission], &[quota("team", "", 0, 4)], async |fixture| {
        fixture.timeout.set(std::time::Duration::from_secs(6));
        fixture.store(&fixture.create(Hook::ValidatePod, &pod("stored", "team", 2)).await.unwrap()).await;
        fixture.create(Hook::ValidatePod, &pod("failed", "team", 2)).await.unwrap();
        assert_refused(fixture.create(Hook::ValidatePod, &pod("large", "team", 3)).await, 400, "exceeded quota");
        // Another webhook may still be holding the failed pod.
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        assert_refused(fixture.create(Hook::ValidatePod, &pod("early", "team", 2)).await, 400, "exceeded quota");
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        fixture.store(&fixture.create(Hook::ValidatePod, &pod("fits", "team", 2)).await.unwrap()).await;
        assert_refused(fixture.create(Hook::ValidatePod, &pod("late", "team", 1)).await, 400, "is charged 4 of the 4");
    });
}
