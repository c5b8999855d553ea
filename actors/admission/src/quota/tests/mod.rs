mod charging;
mod objects;
mod pods;

use headroom_model::{
    kind,
    names::QUOTA_NAME_LABEL,
    views::quota::{IS_PARENT_LABEL, PARENT_LABEL},
};
use serde_json::{Value, json};

use crate::{
    Hook, Verdict,
    testing::{self, Fixture, merged, review},
};

fn quota(name: &str, parent: &str, min: u32, max: u32) -> Value {
    json!({
        "apiVersion": kind::QUOTA.api_version, "kind": "ElasticQuota",
        "metadata": {"name": name, "namespace": "default", "labels": {PARENT_LABEL: parent}},
        "spec": {"min": {"cpu": min.to_string()}, "max": {"cpu": max.to_string()}},
    })
}

fn labelled(object: Value, label: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"labels": {label: value}}}))
}

fn annotated(object: Value, annotation: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {annotation: value}}}))
}

/// A parent with a min of 10.
fn org() -> Value {
    labelled(quota("org", "", 10, 100), IS_PARENT_LABEL, "true")
}

fn pod(name: &str, quota: &str, cpu: u32) -> Value {
    let pod = testing::pod(json!({QUOTA_NAME_LABEL: quota}), json!({"requests": {"cpu": cpu.to_string()}}));
    merged(pod, json!({"metadata": {"name": name}}))
}

fn stored(fixture: &Fixture, name: &str) -> Value {
    fixture.cluster.object(kind::QUOTA, &format!("default/{name}")).unwrap()
}

async fn dry_run(fixture: &Fixture, hook: Hook, object: &Value) -> Verdict {
    fixture.review(hook, &merged(review(hook, Some(object), None), json!({"request": {"dryRun": true}}))).await
}
