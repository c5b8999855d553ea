//! The JSON Patch (RFC 6902) from one state of an object to another.

use serde::Serialize;

use crate::Json;

#[derive(Serialize)]
pub struct Operation<'j, 'a> {
    op: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'j Json<'a>>,
}

/// Appends the operations for the value at `path`, which differs between the two. `None` is an absent value.
pub fn diff<'j, 'a>(
    path: String,
    before: Option<&Json<'a>>,
    after: Option<&'j Json<'a>>,
    out: &mut Vec<Operation<'j, 'a>>,
) {
    if let Some((before, after)) = before.and_then(Json::fields).zip(after.and_then(Json::fields)) {
        let removed = before.keys().filter(|name| !after.contains_key(*name));
        for name in after.keys().chain(removed).filter(|name| before.get(*name) != after.get(*name)) {
            let escaped = name.replace('~', "~0").replace('/', "~1");
            diff(format!("{path}/{escaped}"), before.get(name), after.get(name), out);
        }
    } else if let Some((before, after)) = before.and_then(Json::items).zip(after.and_then(Json::items)) {
        // Without this, one item put in front would rewrite every item behind it.
        let same_tail = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
        let (before, after) = (&before[..before.len() - same_tail], &after[..after.len() - same_tail]);
        for index in (0..before.len().max(after.len())).filter(|index| before.get(*index) != after.get(*index)) {
            // Each removal moves the next item to be removed into the same place.
            diff(format!("{path}/{}", index.min(after.len())), before.get(index), after.get(index), out);
        }
    } else {
        let op = match (before, after) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "replace",
        };
        out.push(Operation { op, path, value: after });
    }
}
