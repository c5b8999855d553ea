//! The two webhook configurations, pointing at a manager on 127.0.0.1.

use headroom_model::{Kind, kind};
use serde_json::{Value, json};

pub const MUTATING: &str = "MutatingWebhookConfiguration/koordinator-mutating-webhook-configuration";
pub const VALIDATING: &str = "ValidatingWebhookConfiguration/koordinator-validating-webhook-configuration";

/// Path, kind, subresources and operations.
type Hook = (&'static str, &'static Kind, &'static [&'static str], &'static [&'static str]);

const MUTATIONS: &[Hook] = &[
    ("mutate-pod", kind::POD, &[""], &["CREATE"]),
    ("mutate-node-status", kind::NODE, &["/status"], &["CREATE", "UPDATE"]),
    ("mutate-reservation", kind::RESERVATION, &[""], &["CREATE"]),
    ("mutate-scheduling-sigs-k8s-io-v1alpha1-elasticquota", kind::QUOTA, &[""], &["CREATE"]),
];

const VALIDATIONS: &[Hook] = &[
    ("validate-pod", kind::POD, &["", "/resize"], &["CREATE", "UPDATE"]),
    ("validate-node", kind::NODE, &[""], &["CREATE", "UPDATE"]),
    ("validate-configmap", kind::CONFIG_MAP, &[""], &["CREATE", "UPDATE", "DELETE"]),
    ("validate-scheduling-sigs-k8s-io-v1alpha1-elasticquota", kind::QUOTA, &[""], &["CREATE", "UPDATE", "DELETE"]),
];

/// Every webhook, failing closed and with no `caBundle`. The manager adds that, and drops those it doesn't serve.
pub fn configurations(port: u16) -> [Value; 2] {
    [(MUTATING, MUTATIONS), (VALIDATING, VALIDATIONS)].map(|(key, hooks)| {
        let (kind, name) = key.split_once('/').unwrap_or_default();
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name},
            "webhooks": hooks.iter().map(|hook| webhook(hook, port)).collect::<Value>(),
        })
    })
}

/// The `matchConditions` that the chart gives the validating pod webhook, where Headroom runs as `user`.
pub fn except_gate_removals_by(user: &str) -> Value {
    let expression = format!(
        "request.userInfo.username != '{user}' || request.operation != 'UPDATE' \
         || !has(oldObject.spec.schedulingGates) || has(object.spec.schedulingGates)"
    );
    json!([{"name": "not-our-gate-removal", "expression": expression}])
}

fn webhook((path, kind, subresources, operations): &Hook, port: u16) -> Value {
    json!({
        "name": format!("{path}.koordinator.sh"),
        "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/{path}")},
        "rules": [{
            "apiGroups": [kind.group()], "apiVersions": [kind.api_version.rsplit('/').next()],
            "resources": subresources.iter().map(|it| format!("{}{it}", kind.plural)).collect::<Value>(),
            "operations": operations,
        }],
    })
}
