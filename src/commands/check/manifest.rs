//! Mistakes in the manifest itself, which the API server would refuse or drop before any controller saw them.

use headroom_input::Entry;
use headroom_model::{
    kind,
    settings::{
        field::{
            Field,
            Shape::{self, *},
            field,
        },
        read_manifest,
    },
    views::{colocation_profile, quota, quota_profile},
};
use serde_json::Value;

use super::diagnostic::Diagnostic;

const TEXTS: Shape = Map(&Text);
/// A label that counts only if it is spelt exactly so.
const BOOLEAN: Shape = Choice(&["true", "false"]);
const TERM: Shape =
    Object(&[field("key", Text).required(), field("operator", Text).required(), field("values", List(&Text))]);
const SELECTOR: Shape = Object(&[field("matchLabels", TEXTS), field("matchExpressions", List(&TERM))]);

const LABELS: Shape = Metadata(&[
    field(quota::PARENT_LABEL, Text),
    field(quota::TREE_LABEL, Text),
    field(quota::IS_PARENT_LABEL, BOOLEAN),
    field(quota::IS_ROOT_LABEL, BOOLEAN),
    field(quota::LENDS_LABEL, BOOLEAN),
    field(quota::FORCE_UPDATE_LABEL, BOOLEAN),
    field(quota::IGNORE_DEFAULT_TREE_LABEL, BOOLEAN),
    field(colocation_profile::MANAGED_LABEL, BOOLEAN),
]);

const ANNOTATIONS: Shape = Metadata(&[
    field(quota::WEIGHT_ANNOTATION, Text),
    field(quota::NAMESPACES_ANNOTATION, Text),
    field(quota::TOTAL_ANNOTATION, Text),
    field(quota::ADMISSION_ANNOTATION, Text),
    field(quota::STRICT_KEYS_ANNOTATION, Text),
    field(quota_profile::RESOURCE_KEYS_ANNOTATION, Text),
    field(colocation_profile::SKIP_RESOURCES_ANNOTATION, Text),
]);

const METADATA: Shape = Object(&[
    field("name", Text),
    field("generateName", Text),
    field("namespace", Text),
    field("labels", LABELS),
    field("annotations", ANNOTATIONS),
    field("finalizers", List(&Text)),
    field("ownerReferences", Any),
    field("managedFields", Any),
    field("uid", Any),
    field("resourceVersion", Any),
    field("generation", Any),
    field("selfLink", Any),
    field("creationTimestamp", Any),
    field("deletionTimestamp", Any),
    field("deletionGracePeriodSeconds", Any),
]);

const QUOTA: Shape = Object(&[field("min", Map(&Quantity)), field("max", Map(&Quantity))]);

const QUOTA_PROFILE: Shape = Object(&[
    field("quotaName", Text).required(),
    field("quotaLabels", LABELS),
    field("resourceRatio", Text),
    field("nodeSelector", SELECTOR).required(),
]);

const COLOCATION_PROFILE: Shape = Object(&[
    field("namespaceSelector", SELECTOR),
    field("selector", SELECTOR),
    field("probability", Any),
    field("qosClass", Enum(&["LSE", "LSR", "LS", "BE", "SYSTEM"])),
    field("priorityClassName", Text),
    field("koordinatorPriority", Int32),
    field("labels", TEXTS),
    field("annotations", TEXTS),
    field("labelKeysMapping", TEXTS),
    field("annotationKeysMapping", TEXTS),
    field("labelSuffixes", TEXTS),
    field("schedulerName", Text),
    field("patch", Any),
]);

/// Returns the valid part of the object, so that the rules for its kind can still be checked.
pub fn check(entry: &Entry, faults: &mut Vec<Diagnostic>) -> Value {
    let with_spec = |spec| vec![field("spec", spec), field("status", Any)];
    let mut fields: Vec<Field> = match entry.kind {
        it if it == kind::CONFIG_MAP => vec![field("data", TEXTS), field("binaryData", Any), field("immutable", Bool)],
        it if it == kind::QUOTA => with_spec(QUOTA),
        it if it == kind::QUOTA_PROFILE => with_spec(QUOTA_PROFILE),
        it if it == kind::COLOCATION_PROFILE => with_spec(COLOCATION_PROFILE),
        _ => with_spec(Any),
    };
    fields.extend([field("apiVersion", Text), field("kind", Text), field("metadata", METADATA)]);
    let (object, findings) = read_manifest(&fields, &entry.json);
    // Our file reader accepts any letter case here, and kubectl does not.
    if let Some(given) = object["kind"].as_str().filter(|given| *given != entry.kind.name) {
        faults
            .push(Diagnostic::of(entry, "kind", format!("there is no kind {given}")).suggesting(Some(entry.kind.name)));
    }
    faults.extend(findings.iter().map(|finding| Diagnostic::found(entry, finding)));
    object
}
