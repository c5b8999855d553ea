//! Kubernetes' strategic merge patch, for a Pod or for an object that holds a pod template.

mod list;

use serde_json::{Map, Value};

use crate::{Fields, Json};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

/// Where in the patch, and what is wrong there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("patch{} {problem}", path.escape_debug())]
pub struct PatchError {
    path: String,
    problem: String,
}

impl PatchError {
    fn new(problem: impl Into<String>) -> Self {
        Self { path: String::new(), problem: problem.into() }
    }

    fn under(self, field: &str) -> Self {
        Self { path: format!(".{field}{}", self.path), ..self }
    }
}

pub fn apply(object: &mut Json, patch: &Value) -> Result<(), PatchError> {
    merge_object(object, patch.as_object().ok_or_else(|| PatchError::new("must be an object"))?)
}

fn merge_object(target: &mut Json, patch: &Map<String, Value>) -> Result<(), PatchError> {
    if let Some(directive) = patch.get(PATCH) {
        *target = match directive.as_str() {
            Some("replace") => content_of(patch, Marked::Kept),
            Some("delete") => Fields::new().into(),
            _ => return Err(unknown_directive(directive)),
        };
        return Ok(());
    }
    let Some(fields) = target.fields_mut() else {
        return Err(PatchError::new("is applied to a value that is not an object"));
    };
    if let Some(keys) = patch.get(RETAIN_KEYS) {
        retain(fields, keys, patch)?;
    }
    let has_orders = patch.keys().any(|name| name.starts_with(SET_ORDER));
    for (name, value) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        if !(has_orders && patch.contains_key(&format!("{SET_ORDER}{name}"))) {
            merge_field(fields, name, value).map_err(|error| error.under(name))?;
        }
    }
    for (directive, order) in patch {
        if let Some(name) = directive.strip_prefix(SET_ORDER) {
            list::merge_in_order(fields, name, patch.get(name), order).map_err(|error| error.under(name))?;
        }
    }
    for (directive, unwanted) in patch {
        if let Some(name) = directive.strip_prefix(DELETE_FROM)
            && let (Some(items), Some(unwanted)) = (fields.get_mut(name).and_then(Json::items_mut), unwanted.as_array())
        {
            let unwanted: Vec<Json> = unwanted.iter().cloned().map(Json::from).collect();
            items.retain(|item| !unwanted.contains(item));
        }
    }
    Ok(())
}

fn merge_field(fields: &mut Fields, name: &str, patch: &Value) -> Result<(), PatchError> {
    match (fields.get_mut(name), patch) {
        (Some(field), Value::Object(patch)) if field.fields().is_some() => return merge_object(field, patch),
        (Some(field), Value::Array(patch)) => {
            if let Some(items) = field.items_mut() {
                return list::merge(items, name, patch);
            }
        }
        _ => {}
    }
    match content(patch, Marked::Dropped) {
        Some(value) => fields.insert(name.to_owned(), value),
        None => fields.remove(name),
    };
    Ok(())
}

fn retain(fields: &mut Fields, keys: &Value, patch: &Map<String, Value>) -> Result<(), PatchError> {
    let keys = keys.as_array().ok_or_else(|| PatchError::new(format!("has a {RETAIN_KEYS} that is not a list")))?;
    let is_kept = |name: &str| keys.iter().any(|key| key == name);
    if let Some((name, _)) =
        patch.iter().find(|(name, value)| !is_directive(name) && !value.is_null() && !is_kept(name))
    {
        return Err(PatchError::new(format!("sets {name:?}, which its {RETAIN_KEYS} leaves out")));
    }
    fields.retain(|name, _| is_kept(name));
    Ok(())
}

fn is_directive(name: &str) -> bool {
    name == PATCH || name == RETAIN_KEYS || name.starts_with(SET_ORDER) || name.starts_with(DELETE_FROM)
}

fn unknown_directive(directive: &Value) -> PatchError {
    PatchError::new(format!("has {PATCH}: {directive}, which is neither \"replace\" nor \"delete\""))
}

/// What becomes of an object marked `$patch` in a part of the patch that has nothing to merge with.
#[derive(Clone, Copy, PartialEq)]
pub enum Marked {
    /// Inside a replacement or a new list item.
    Kept,
    /// In a field that the target lacks. Kubernetes drops it, even if it says `replace`.
    Dropped,
}

/// A part of a patch as plain data, with no nulls or directives.
pub fn content<'a>(patch: &Value, marked: Marked) -> Option<Json<'a>> {
    match patch {
        Value::Null => None,
        Value::Object(fields) if marked == Marked::Dropped && fields.contains_key(PATCH) => None,
        Value::Object(fields) => Some(content_of(fields, marked)),
        Value::Array(items) => Some(items_of(items, marked).into()),
        scalar => Some(scalar.clone().into()),
    }
}

fn content_of<'a>(fields: &Map<String, Value>, marked: Marked) -> Json<'a> {
    let data = fields.iter().filter(|(name, _)| !is_directive(name));
    data.filter_map(|(name, value)| Some((name.clone(), content(value, marked)?))).collect::<Fields>().into()
}

fn items_of<'a>(items: &[Value], marked: Marked) -> Vec<Json<'a>> {
    items.iter().filter(|item| item.get(PATCH).is_none()).filter_map(|item| content(item, marked)).collect()
}
