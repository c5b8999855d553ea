//! Resource lists in merge patches.

use headroom_model::Resources;
use serde_json::{Value, json};

/// Turns `stored` into exactly `wanted`: a merge patch keeps whatever it does not set to null.
pub fn replacing(stored: Option<&Resources>, wanted: &Resources) -> Value {
    let mut list = json!(wanted);
    for (name, _) in stored.into_iter().flat_map(Resources::iter).filter(|(name, _)| wanted.get(name).is_none()) {
        list[name.as_str()] = Value::Null;
    }
    list
}
