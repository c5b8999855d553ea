//! How lists merge, and in what order their items come out. Order matters: init containers run in it, and an
//! environment variable can refer only to earlier ones.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Marked, PATCH, PatchError, SET_ORDER, content_of, items_of, merge_object, unknown_directive};
use crate::{Fields, Json};

#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    Replace,
    /// A set of strings.
    Union,
    /// Objects, told apart by this field.
    ByKey(&'static str),
}

impl Strategy {
    /// Within a Pod, a list's field name determines its patch strategy and merge key.
    fn of(list: &str) -> Self {
        Self::ByKey(match list {
            "containers"
            | "initContainers"
            | "ephemeralContainers"
            | "env"
            | "volumes"
            | "imagePullSecrets"
            | "schedulingGates"
            | "resourceClaims"
            | "resourceClaimStatuses"
            | "allocatedResourcesStatus" => "name",
            "ports" => "containerPort",
            "volumeMounts" => "mountPath",
            "volumeDevices" => "devicePath",
            "hostAliases" | "hostIPs" | "podIPs" => "ip",
            "topologySpreadConstraints" => "topologyKey",
            "ownerReferences" => "uid",
            "conditions" => "type",
            "finalizers" => return Self::Union,
            _ => return Self::Replace,
        })
    }

    /// The value of an item's merge key, or the whole item if the list has none, as JSON text.
    fn id(self, item: &Json) -> String {
        let key = if let Self::ByKey(key) = self { item.get(&[key]) } else { Some(item) };
        key.map(Json::to_string).unwrap_or_default()
    }

    fn id_in_patch(self, item: &Value) -> Result<String, PatchError> {
        let Self::ByKey(key) = self else { return Ok(item.to_string()) };
        let missing = || PatchError::new(format!("has an item with no {key:?}, by which this list is merged"));
        item.get(key).map(Value::to_string).ok_or_else(missing)
    }

    fn ids(self, items: &[Json]) -> Vec<String> {
        items.iter().map(|item| self.id(item)).collect()
    }

    /// Leaves out the items that are directives.
    fn ids_in_patch(self, items: &[Value]) -> Result<Vec<String>, PatchError> {
        items.iter().filter(|item| item.get(PATCH).is_none()).map(|item| self.id_in_patch(item)).collect()
    }
}

/// Merges, and returns the ids that `arrange` should treat as the list's previous order.
fn merge_items(items: &mut Vec<Json>, strategy: Strategy, patch: &[Value]) -> Result<Vec<String>, PatchError> {
    let before = strategy.ids(items);
    let mut replaces = strategy == Strategy::Replace;
    let mut ids = before.clone();
    for (item, directive) in patch.iter().filter_map(|item| Some((item, item.get(PATCH)?))) {
        match directive.as_str() {
            _ if strategy == Strategy::Replace => {}
            Some("replace") => replaces = true,
            Some("delete") => {
                let unwanted = strategy.id_in_patch(item)?;
                items.retain(|item| strategy.id(item) != unwanted);
                ids.retain(|id| *id != unwanted);
            }
            _ => return Err(unknown_directive(directive)),
        }
    }
    let named = strategy.ids_in_patch(patch)?;
    if replaces {
        *items = items_of(patch, Marked::Kept);
        return Ok(ids);
    }
    let survivors = ids.len();
    for (id, item) in named.iter().zip(patch.iter().filter(|item| item.get(PATCH).is_none())) {
        match (ids.iter().position(|known| known == id), item) {
            (Some(index), Value::Object(item)) => merge_object(&mut items[index], item)?,
            (Some(_), _) => {}
            (None, _) => {
                items.push(item.as_object().map_or_else(|| item.clone().into(), |new| content_of(new, Marked::Kept)));
                ids.push(id.clone());
            }
        }
    }
    arrange(items, strategy, &named, &ids[..survivors]);
    // For an explicit order, Kubernetes lets one new item stand in the place of each deleted one.
    ids.truncate(before.len());
    Ok(ids)
}

pub(super) fn merge(items: &mut Vec<Json>, name: &str, patch: &[Value]) -> Result<(), PatchError> {
    match Strategy::of(name) {
        // `merge_items` would serialize each whole item to get its id.
        Strategy::Replace => *items = items_of(patch, Marked::Kept),
        strategy => drop(merge_items(items, strategy, patch)?),
    }
    Ok(())
}

/// Merges a list that has a `$setElementOrder`.
pub(super) fn merge_in_order(
    fields: &mut Fields,
    name: &str,
    patch: Option<&Value>,
    order: &Value,
) -> Result<(), PatchError> {
    fn as_list(value: &Value) -> Result<&Vec<Value>, PatchError> {
        value.as_array().ok_or_else(|| PatchError::new(format!("and its {SET_ORDER} must both be lists")))
    }
    let (strategy, patch) = (Strategy::of(name), patch.map(as_list).transpose()?);
    let order = strategy.ids_in_patch(as_list(order)?)?;
    let (named, mut remaining) = (strategy.ids_in_patch(patch.map_or(&[], |patch| patch))?, order.iter());
    if !order.is_empty() && !named.iter().all(|id| remaining.any(|next| next == id)) {
        return Err(PatchError::new(format!("does not list its items as its {SET_ORDER} does")));
    }
    match (fields.get_mut(name).and_then(Json::items_mut), patch) {
        (Some(items), patch) => {
            let placed = match patch {
                Some(patch) => merge_items(items, strategy, patch)?,
                None => strategy.ids(items),
            };
            arrange(items, strategy, &order, &placed);
        }
        (None, Some(patch)) => drop(fields.insert(name.to_owned(), items_of(patch, Marked::Dropped).into())),
        (None, None) => {}
    }
    Ok(())
}

/// The items that are `named` come in that order, and the rest in their order `before`. One of the rest goes ahead
/// of a named item only if it was ahead of it before, so new items come first.
fn arrange(items: &mut Vec<Json>, strategy: Strategy, named: &[String], before: &[String]) {
    fn first_places(ids: &[String]) -> BTreeMap<&String, usize> {
        ids.iter().enumerate().rev().map(|(place, id)| (id, place)).collect()
    }
    let (named, before) = (first_places(named), first_places(before));
    let placed = items.drain(..).map(|item| {
        let id = strategy.id(&item);
        (named.get(&id), before.get(&id), item)
    });
    let (mut chosen, mut rest): (Vec<_>, Vec<_>) = placed.partition(|(wanted, ..)| wanted.is_some());
    chosen.sort_by_key(|(wanted, ..)| *wanted);
    rest.sort_by_key(|(_, was, _)| *was);
    let mut rest = rest.into_iter().map(|(_, was, item)| (was, item)).peekable();
    for (_, was, item) in chosen {
        while let Some((_, earlier)) = rest.next_if(|(other, _)| other.is_some() && *other < was) {
            items.push(earlier);
        }
        items.push(item);
    }
    items.extend(rest.map(|(_, item)| item));
}
