//! Amplifies a node's allocatable each time its status is written, and keeps the kubelet's own figures beside it.

use std::collections::BTreeMap;

use headroom_colocation_profile::Draft;
use headroom_model::{
    Quantity,
    json::or_default,
    names::{AMPLIFICATION_ANNOTATION, CPU, MEMORY},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Admitted, Operation, Refusal, Request, Verdict};

const RAW_ANNOTATION: &str = "node.koordinator.sh/raw-allocatable";

type Amounts = BTreeMap<String, Quantity>;

#[derive(Deserialize)]
struct Node {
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
    let mut node = request.draft()?;
    if node.annotation(AMPLIFICATION_ANNOTATION).is_none_or(str::is_empty) {
        node.remove(&["metadata", "annotations", RAW_ANNOTATION]);
    } else {
        let stored = request.old_object::<Node>()?.status.allocatable;
        amplify(&mut node, cpu_and_memory(stored)).map_err(Refusal::internal)?;
    }
    Ok(node.into())
}

fn amplify(node: &mut Draft, stored: Amounts) -> Result<(), Refusal> {
    let incoming = node.read(&["status", "allocatable"]);
    let Some(incoming) = incoming.map_err(|error| Refusal::unreadable("status.allocatable", error))? else {
        return Ok(());
    };
    let incoming = cpu_and_memory(incoming);
    // Figures equal to the stored ones are our own, sent back by a writer that is not the kubelet.
    let raw = if incoming == stored && node.annotation(RAW_ANNOTATION).is_some() {
        json_annotation(node, RAW_ANNOTATION, "resource names and quantities")?
    } else {
        if !incoming.is_empty() {
            node.set_annotation(RAW_ANNOTATION, &serde_json::to_string(&incoming).map_err(Refusal::because)?);
        }
        incoming
    };
    let ratios: BTreeMap<String, Option<f64>> =
        json_annotation(node, AMPLIFICATION_ANNOTATION, "resource names and numbers")?;
    for (name, amount) in cpu_and_memory(raw) {
        if let Some(ratio) = ratios.get(&name).copied().flatten().filter(|ratio| *ratio > 1.0) {
            let amplified = Quantity::from_millis((amount.millis() as f64 * ratio) as i64, amount.format());
            node.set(&["status", "allocatable", &name], amplified.to_string());
        }
    }
    Ok(())
}

fn cpu_and_memory(mut amounts: Amounts) -> Amounts {
    amounts.retain(|name, _| name == CPU || name == MEMORY);
    amounts
}

fn json_annotation<T: DeserializeOwned + Default>(node: &Draft, key: &str, holding: &str) -> Result<T, Refusal> {
    let text = node.annotation(key);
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
    fn without_ratios_the_raw_figures_are_dropped() {
        with_webhooks(&[], &[], async |webhooks| {
            let old = node("15", None, Some(RAW));
            assert_eq!(webhooks.update(MutateNodeStatus, &old, &old).await, Ok(node("15", None, None)));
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
