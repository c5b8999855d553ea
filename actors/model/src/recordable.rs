//! Reduces an object to the fields that Headroom reads. Nothing else reaches a recording.

use serde_json::Value;

use crate::{DecodeError, Key, View};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// `wire` has only the fields that are read, but every annotation. Those can hold secrets, so only Koordinator's are kept.
pub fn recordable<V: View>(key: &Key, wire: &V::Wire) -> Result<Value, DecodeError> {
    let mut object = serde_json::to_value(wire)?;
    object["apiVersion"] = V::KIND.api_version.into();
    object["kind"] = V::KIND.name.into();
    retain(&mut object, "metadata", |field| !matches!(field, "resourceVersion" | "namespace"));
    retain(&mut object, "metadata", |field| V::KIND == crate::kind::POD || !field.ends_with("Timestamp"));
    let metadata = &mut object["metadata"];
    if let Some(namespace) = key.namespace() {
        metadata["namespace"] = namespace.into();
    }
    let applied = metadata["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    retain(metadata, "annotations", is_koordinator_annotation);
    if let Some(applied) = applied {
        metadata["annotations"][LAST_APPLIED] = field_names(&applied).to_string().into();
    }
    V::redact(&mut object);
    Ok(object)
}

fn is_koordinator_annotation(annotation: &str) -> bool {
    annotation
        .split_once('/')
        .is_some_and(|(domain, _)| domain == "koordinator.sh" || domain.ends_with(".koordinator.sh"))
}

/// The manifest with no values. Its field names decide what the next `kubectl apply` removes.
fn field_names(manifest: &Value) -> Value {
    let fields = manifest.as_object().into_iter().flatten();
    Value::Object(fields.map(|(name, value)| (name.clone(), field_names(value))).collect())
}

/// Filters the map in `parent[field]`, and removes it if that leaves it empty.
pub fn retain(parent: &mut Value, field: &str, keep: impl Fn(&str) -> bool) {
    let Some(parent) = parent.as_object_mut() else { return };
    let Some(Value::Object(map)) = parent.get_mut(field) else { return };
    map.retain(|name, _| keep(name));
    if map.is_empty() {
        parent.remove(field);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::views::quota::Quota;

    fn kept(annotations: Value) -> Value {
        let wire = serde_json::from_value(json!({"metadata": {"name": "q", "annotations": annotations}})).unwrap();
        recordable::<Quota>(&"q".into(), &wire).unwrap()["metadata"]["annotations"].take()
    }

    #[test]
    fn only_annotations_in_koordinators_own_domain_are_kept() {
        let ours = json!({"koordinator.sh/a": "1", "node.koordinator.sh/b": "2"});
        let mut all = ours.clone();
        for foreign in ["notkoordinator.sh/token", "koordinator.sh.example.com/token", "koordinator.sh"] {
            all[foreign] = "secret".into();
        }
        assert_eq!(kept(all), ours);
    }

    #[test]
    fn the_last_applied_manifest_keeps_its_field_names_and_no_value() {
        let applied = json!({"spec": {"max": {"cpu": "secret"}, "list": ["secret"]}}).to_string();
        assert_eq!(kept(json!({LAST_APPLIED: applied}))[LAST_APPLIED], r#"{"spec":{"list":{},"max":{"cpu":{}}}}"#);
    }
}
