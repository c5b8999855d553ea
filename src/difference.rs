//! The fields in which two JSON values differ.

use std::collections::BTreeSet;

use headroom_model::Quantity;
use serde::Serialize;
use serde_json::Value;

/// Null stands for absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub field: String,
    pub before: Value,
    pub after: Value,
}

/// A list is one field, as it is to a merge patch, and quantities compare by value.
pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

/// Like [`differences`], but the items of a list with names, such as containers, are compared one by one.
pub fn differences_by_name(before: &Value, after: &Value) -> Vec<Difference> {
    let found = differences(&by_name(before), &by_name(after)).into_iter();
    found.map(|it| Difference { field: it.field.replace(".[", "["), ..it }).collect()
}

fn by_name(value: &Value) -> Value {
    let named = |item: &Value| Some((format!("[{}]", item["name"].as_str()?), by_name(item)));
    match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), by_name(value))).collect(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(named).collect::<Option<_>>().unwrap_or_else(|| value.clone())
        }
        other => other.clone(),
    }
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    let quantity = |value: &Value| value.as_str()?.parse::<Quantity>().ok();
    if before == after || quantity(before).is_some_and(|before| Some(before) == quantity(after)) {
        return;
    }
    if ![before, after].iter().all(|side| side.is_object() || side.is_null()) {
        return found.push(Difference { field: path.into(), before: before.clone(), after: after.clone() });
    }
    let names: BTreeSet<_> =
        [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    for name in names {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        compare(&path, &before[name], &after[name], found);
    }
}
