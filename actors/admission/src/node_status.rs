//! Amplifies a node's allocatable each time its status is written, and keeps the kubelet's own figures beside it.

use std::collections::BTreeMap;

use headroom_model::{
    Quantity,
    json::or_default,
    names::{AMPLIFICATION_ANNOTATION, CPU, MEMORY, RAW_ALLOCATABLE_ANNOTATION as RAW_ANNOTATION},
    wire::Meta,
};
use headroom_patch::PatchBuilder;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Admitted, Operation, Refusal, Request, Verdict};

type Amounts = BTreeMap<String, Quantity>;

#[derive(Deserialize)]
struct Node {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "or_default")]
    allocatable: Amounts,
}

pub fn mutate(request: &Request) -> Verdict {
    if request.operation != Operation::Update {
        return Ok(Admitted::default());
    }
    let mut node = request.patch_builder()?;
    let is_amplified = node.annotation(AMPLIFICATION_ANNOTATION).is_some_and(|ratios| !ratios.is_empty());
    if is_amplified {
        amplify(&mut node, request.old_object()?).map_err(Refusal::internal)?;
    } else if node.annotation(RAW_ANNOTATION).is_some() {
        // Restore the raw amounts before removing their annotation, or a later ratio would multiply the amplified ones.
        // An unreadable annotation must not block the kubelet, which sends its own amounts anyway.
        if let Ok(raw) = raw_amounts(&node, request.old_object()?) {
            raw.into_iter().for_each(|(name, amount)| node.set(&["status", "allocatable", &name], amount.to_string()));
        }
        node.remove(&["metadata", "annotations", RAW_ANNOTATION]);
    }
    Ok(node.into())
}

/// The kubelet's own CPU and memory. An amount equal to the stored one is already amplified: another client resent it.
fn raw_amounts(node: &PatchBuilder, old: Node) -> Result<Amounts, Refusal> {
    let incoming =
        node.read(&["status", "allocatable"]).map_err(|error| Refusal::unreadable("status.allocatable", error));
    let mut raw = cpu_and_memory(incoming?.unwrap_or_default());
    let text = node.annotation(RAW_ANNOTATION).or(old.metadata.annotation(RAW_ANNOTATION));
    for (name, amount) in &mut raw {
        if text.is_some() && old.status.allocatable.get(name) == Some(amount) {
            let recorded: Amounts = json_annotation(RAW_ANNOTATION, text, "resource names and quantities")?;
            *amount = recorded.get(name).copied().unwrap_or(*amount);
        }
    }
    Ok(raw)
}

fn amplify(node: &mut PatchBuilder, old: Node) -> Result<(), Refusal> {
    let raw = raw_amounts(node, old)?;
    let text = node.annotation(AMPLIFICATION_ANNOTATION);
    let ratios: BTreeMap<String, Option<f64>> =
        json_annotation(AMPLIFICATION_ANNOTATION, text, "resource names and numbers")?;
    if !raw.is_empty() {
        node.set_annotation(RAW_ANNOTATION, &serde_json::to_string(&raw).map_err(Refusal::because)?);
    }
    for (name, amount) in raw {
        let amplify = |ratio| Quantity::from_millis((amount.millis() as f64 * ratio) as i64, amount.format());
        let amplified = ratios.get(&name).copied().flatten().filter(|ratio| *ratio > 1.0).map_or(amount, amplify);
        node.set(&["status", "allocatable", &name], amplified.to_string());
    }
    Ok(())
}

fn cpu_and_memory(mut amounts: Amounts) -> Amounts {
    amounts.retain(|name, _| name == CPU || name == MEMORY);
    amounts
}

fn json_annotation<T: DeserializeOwned + Default>(key: &str, text: Option<&str>, holding: &str) -> Result<T, Refusal> {
    serde_json::from_str::<Option<T>>(text.unwrap_or_default())
        .map(Option::unwrap_or_default)
        .map_err(|error| Refusal::annotation(key, text, format_args!("it must be a JSON object of {holding}: {error}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        Hook::MutateNodeStatus,
        testing::{assert_refused, merged, with_webhooks},
    };

    const RATIOS: &str = r#"{"cpu": 1.5, "memory": 0.5, "pods": 2}"#;
    const RAW: &str = r#"{"cpu":"10","memory":"8Gi"}"#;

    fn node(cpu: &str, ratios: Option<&str>, raw: Option<&str>) -> Value {
        let node = json!({"status": {"allocatable": {"cpu": cpu, "memory": "8Gi", "pods": "110"}}});
        merged(
            node,
            json!({"metadata": {"name": "n", "annotations": {AMPLIFICATION_ANNOTATION: ratios, RAW_ANNOTATION: raw}}}),
        )
    }

    #[test]
    fn the_kubelets_figures_are_kept_and_amplified_once() {
        with_webhooks(&[], &[], async |webhooks| {
            let (fresh, amplified) = (node("10", Some(RATIOS), None), node("15", Some(RATIOS), Some(RAW)));
            assert_eq!(webhooks.create(MutateNodeStatus, &fresh).await.as_ref(), Ok(&fresh));
            for (old, new) in
                [(&fresh, &fresh), (&amplified, &amplified), (&amplified, &node("10", Some(RATIOS), Some(RAW)))]
            {
                assert_eq!(webhooks.update(MutateNodeStatus, old, new).await.as_ref(), Ok(&amplified));
            }
            let shrunk = webhooks.update(MutateNodeStatus, &amplified, &node("3m", Some(RATIOS), Some(RAW))).await;
            assert_eq!(shrunk, Ok(node("4m", Some(RATIOS), Some(r#"{"cpu":"3m","memory":"8Gi"}"#))));
        });
    }

    #[test]
    fn an_amplified_amount_is_never_taken_for_a_raw_one() {
        with_webhooks(&[], &[], async |webhooks| {
            let old = node("15", None, Some(RAW));
            assert_eq!(webhooks.update(MutateNodeStatus, &old, &old).await, Ok(node("10", None, None)));
            let lowered = node("15", Some(r#"{"cpu": 1}"#), Some(RAW));
            assert_eq!(
                webhooks.update(MutateNodeStatus, &lowered, &lowered).await.unwrap()["status"]["allocatable"]["cpu"],
                "10"
            );

            let amplified = node("15", Some(RATIOS), Some(RAW));
            let more_memory = merged(amplified.clone(), json!({"status": {"allocatable": {"memory": "9Gi"}}}));
            for new in [more_memory, node("15", Some(RATIOS), None)] {
                assert_eq!(
                    webhooks.update(MutateNodeStatus, &amplified, &new).await.unwrap()["status"]["allocatable"]["cpu"],
                    "15"
                );
            }
        });
    }

    #[test]
    fn an_annotation_that_is_not_json_is_refused_by_name() {
        with_webhooks(&[], &[], async |webhooks| {
            for (node, key) in [
                (node("1", Some("x"), None), AMPLIFICATION_ANNOTATION),
                (node("1", Some(RATIOS), Some("x")), RAW_ANNOTATION),
            ] {
                let reason = format!(r#"metadata.annotations[{key}] is "x": it must be a JSON object"#);
                assert_refused(webhooks.update(MutateNodeStatus, &node, &node).await, 500, &reason);
            }
        });
    }
}
