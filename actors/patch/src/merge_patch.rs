//! The smallest JSON merge patch from one value to another.

use serde_json::Value;

/// `None` if they are equal.
pub fn between(stored: &Value, wanted: &Value) -> Option<Value> {
    match (stored, wanted) {
        _ if stored == wanted => None,
        (Value::Object(before), Value::Object(after)) => {
            let removed = before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name, Value::Null));
            let changed = after.iter().filter_map(|(name, value)| Some((name, between(&stored[name], value)?)));
            Some(removed.chain(changed).collect())
        }
        _ => Some(wanted.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_names_only_what_differs() {
        let stored = json!({"same": {"a": 1}, "inner": {"kept": 1, "gone": 2, "list": [1, 2]}});
        let wanted = json!({"same": {"a": 1}, "inner": {"kept": 1, "list": [1]}, "empty": {}});
        assert_eq!(between(&stored, &wanted), Some(json!({"inner": {"gone": null, "list": [1]}, "empty": {}})));
        assert_eq!(between(&wanted, &wanted), None);
    }
}
