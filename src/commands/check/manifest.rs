//! Slips in the manifest itself, which the API server would refuse or silently drop before any controller saw them.

use headroom_model::{
    Kind, Quantity, kind,
    settings::nearest,
    views::{colocation_profile, quota, quota_profile},
};
use serde::Deserialize;
use serde_json::Value;

use super::diagnostic::Diagnostic;
use headroom_input::Entry;

#[derive(Clone, Copy)]
enum Form {
    Any,
    Text,
    Word(&'static [&'static str]),
    Amount,
    /// The value of a label that counts only if it is spelt exactly so.
    Switch,
    Required(&'static Form),
    Object(&'static [(&'static str, Form)]),
    Map(&'static Form),
    List(&'static Form),
    /// A map of strings, in which a name close to one of these is a slip.
    Marks(&'static [(&'static str, Form)]),
}

use Form::*;

const TEXTS: Form = Map(&Text);
const TERM: Form = Object(&[("key", Required(&Text)), ("operator", Required(&Text)), ("values", List(&Text))]);
const SELECTOR: Form = Object(&[("matchLabels", TEXTS), ("matchExpressions", List(&TERM))]);

const LABELS: Form = Marks(&[
    (quota::PARENT_LABEL, Text),
    (quota::TREE_LABEL, Text),
    (quota::IS_PARENT_LABEL, Switch),
    (quota::IS_ROOT_LABEL, Switch),
    (quota::LENDS_LABEL, Switch),
    (quota::FORCE_UPDATE_LABEL, Switch),
    (quota::IGNORE_DEFAULT_TREE_LABEL, Switch),
    (colocation_profile::MANAGED_LABEL, Switch),
]);

const ANNOTATIONS: Form = Marks(&[
    (quota::WEIGHT_ANNOTATION, Text),
    (quota::NAMESPACES_ANNOTATION, Text),
    (quota::TOTAL_ANNOTATION, Text),
    (quota::ADMISSION_ANNOTATION, Text),
    (quota::STRICT_KEYS_ANNOTATION, Text),
    (quota_profile::RESOURCE_KEYS_ANNOTATION, Text),
    (colocation_profile::SKIP_RESOURCES_ANNOTATION, Text),
]);

const QUOTA: Form = Object(&[("min", Map(&Amount)), ("max", Map(&Amount))]);

const QUOTA_PROFILE: Form = Object(&[
    ("quotaName", Required(&Text)),
    ("quotaLabels", LABELS),
    ("resourceRatio", Text),
    ("nodeSelector", Required(&SELECTOR)),
]);

const COLOCATION_PROFILE: Form = Object(&[
    ("namespaceSelector", SELECTOR),
    ("selector", SELECTOR),
    ("probability", Any),
    ("qosClass", Word(&["LSE", "LSR", "LS", "BE", "SYSTEM"])),
    ("priorityClassName", Text),
    ("koordinatorPriority", Any),
    ("labels", TEXTS),
    ("annotations", TEXTS),
    ("labelKeysMapping", TEXTS),
    ("annotationKeysMapping", TEXTS),
    ("labelSuffixes", TEXTS),
    ("schedulerName", Text),
    ("patch", Any),
]);

/// Mends `object` as it goes, so that the rules can still be applied to the rest.
pub fn check(entry: &Entry, object: &mut Value, faults: &mut Vec<Diagnostic>) {
    let mut lint = Lint { entry, faults };
    for (name, form) in [("labels", LABELS), ("annotations", ANNOTATIONS)] {
        if let Some(marks) = object.pointer_mut(&format!("/metadata/{name}")) {
            lint.keeps(&format!("metadata.{name}"), form, marks);
        }
    }
    // Our reader forgives letter case here, and kubectl does not.
    if let Some(given) = object["kind"].as_str().filter(|given| *given != entry.kind.name) {
        lint.report("kind", format_args!("there is no kind {given}"), Some(entry.kind.name));
    }
    let common = [("apiVersion", Any), ("kind", Any), ("metadata", Any)];
    lint.object("", &[&common[..], &body(entry.kind)].concat(), object);
}

fn body(kind: &Kind) -> Vec<(&'static str, Form)> {
    let spec = match kind {
        _ if kind == kind::CONFIG_MAP => return vec![("data", TEXTS), ("binaryData", Any), ("immutable", Any)],
        _ if kind == kind::QUOTA => QUOTA,
        _ if kind == kind::QUOTA_PROFILE => QUOTA_PROFILE,
        _ if kind == kind::COLOCATION_PROFILE => COLOCATION_PROFILE,
        _ => Any,
    };
    vec![("spec", spec), ("status", Any)]
}

struct Lint<'a> {
    entry: &'a Entry,
    faults: &'a mut Vec<Diagnostic>,
}

impl Lint<'_> {
    fn report(&mut self, path: &str, cause: impl ToString, suggestion: Option<&str>) {
        self.faults.push(Diagnostic::of(self.entry, path, cause).suggesting(suggestion));
    }

    /// False if the value is past mending, and is best left out.
    fn keeps(&mut self, path: &str, form: Form, value: &mut Value) -> bool {
        match (form, &mut *value) {
            (Required(inner), _) => return self.keeps(path, *inner, value),
            (Any, _) | (Text, Value::String(_)) | (Object(_) | Map(_) | List(_) | Marks(_), Value::Null) => {}
            (Text | Word(_) | Switch, Value::Null) => return false,
            (Switch, _) => return self.keeps(path, Word(&["true", "false"]), value),
            (Word(words), Value::String(word)) if words.contains(&word.as_str()) => {}
            (Word(words), Value::String(word)) => {
                let suggestion = nearest(word, words.iter().copied());
                self.report(path, format_args!("{value} is not one of {}", words.join(", ")), suggestion);
            }
            (Text | Word(_), _) => {
                let cure = if value.is_object() || value.is_array() { "write it as JSON text" } else { "quote it" };
                self.report(path, format_args!("must be a string; {cure}"), None);
                *value = value.to_string().into();
            }
            (Amount, _) => {
                return Quantity::deserialize(&*value).map_err(|error| self.report(path, error, None)).is_ok();
            }
            (Object(fields), Value::Object(_)) => self.object(&format!("{path}."), fields, value),
            (Map(inner), Value::Object(map)) => map.retain(|name, v| self.keeps(&format!("{path}[{name}]"), *inner, v)),
            (Marks(known), Value::Object(map)) => map.retain(|name, v| self.mark(path, known, name, v)),
            (List(inner), Value::Array(items)) => {
                let mut index = 0..;
                items.retain_mut(|item| self.keeps(&format!("{path}[{}]", index.next().unwrap_or(0)), *inner, item));
            }
            (Object(_) | Map(_) | Marks(_) | List(_), _) => {
                self.report(path, if let List(_) = form { "must be a list" } else { "must be a map" }, None);
                return false;
            }
        }
        true
    }

    fn object(&mut self, prefix: &str, fields: &[(&'static str, Form)], object: &mut Value) {
        for (name, _) in fields.iter().filter(|(name, form)| matches!(form, Required(_)) && object[name].is_null()) {
            self.report(&format!("{prefix}{name}"), "is required", None);
        }
        let Some(object) = object.as_object_mut() else { return };
        object.retain(|name, value| {
            let path = format!("{prefix}{name}");
            if let Some((_, form)) = fields.iter().find(|(known, _)| known == name) {
                return self.keeps(&path, *form, value);
            }
            self.report(&path, "unknown field", nearest(name, fields.iter().map(|(known, _)| *known)));
            false
        });
    }

    fn mark(&mut self, parent: &str, known: &[(&'static str, Form)], name: &str, value: &mut Value) -> bool {
        let path = format!("{parent}[{name}]");
        let distance = |(known, _): &&(&str, Form)| strsim::damerau_levenshtein(&name.to_lowercase(), known);
        let candidates = known.iter().filter(|(known, _)| known.len().abs_diff(name.len()) <= 2);
        match candidates.min_by_key(distance).filter(|closest| distance(closest) <= 2) {
            Some((exact, form)) if *exact == name => return self.keeps(&path, *form, value),
            Some((meant, _)) => self.report(&path, "nothing reads this name", Some(meant)),
            None => {}
        }
        self.keeps(&path, Text, value)
    }
}
