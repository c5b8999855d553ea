//! An ElasticQuota.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    DecodeError, Key, Kind, Labels, Resources, Text, Timestamp, View,
    json::{is_default, or_default},
    kind, names,
    wire::Meta,
    wire_object,
};

pub const ROOT: &str = "koordinator-root-quota";
pub const SYSTEM: &str = "koordinator-system-quota";
pub const DEFAULT: &str = "koordinator-default-quota";
pub const BUILT_INS: [&str; 3] = [ROOT, SYSTEM, DEFAULT];

pub const PARENT_LABEL: &str = "quota.scheduling.koordinator.sh/parent";
pub const IS_PARENT_LABEL: &str = "quota.scheduling.koordinator.sh/is-parent";
pub const IS_ROOT_LABEL: &str = "quota.scheduling.koordinator.sh/is-root";
pub const TREE_LABEL: &str = "quota.scheduling.koordinator.sh/tree-id";
pub const PROFILE_LABEL: &str = "quota.scheduling.koordinator.sh/profile";
pub const LENDS_LABEL: &str = "quota.scheduling.koordinator.sh/allow-lent-resource";
pub const FORCE_UPDATE_LABEL: &str = "quota.scheduling.koordinator.sh/allow-force-update";
pub const IGNORE_DEFAULT_TREE_LABEL: &str = "quota.scheduling.koordinator.sh/ignore-default-tree";

pub const WEIGHT_ANNOTATION: &str = "quota.scheduling.koordinator.sh/shared-weight";
pub const NAMESPACES_ANNOTATION: &str = "quota.scheduling.koordinator.sh/namespaces";
pub const TOTAL_ANNOTATION: &str = "quota.scheduling.koordinator.sh/total-resource";
pub const UNSCHEDULABLE_ANNOTATION: &str = "quota.scheduling.koordinator.sh/unschedulable-resource";
pub const ADMISSION_ANNOTATION: &str = "quota.scheduling.koordinator.sh/admission";
pub const STRICT_KEYS_ANNOTATION: &str = "quota.scheduling.koordinator.sh/max-strict-check-resource-keys";
/// Headroom's own: see [`Charges`].
pub const CHARGES_ANNOTATION: &str = "headroom.koordinator.sh/charges";

/// An annotation that does not parse reads as absent, and is listed in `problems`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub key: Key,
    /// Quotas and pods refer to a quota by this alone, whatever its namespace.
    pub name: Text,
    pub labels: Labels,
    pub place: Place,
    pub min: Resources,
    pub max: Resources,
    /// As annotated: see [`Quota::weight`].
    pub shared_weight: Option<Resources>,
    /// Whether others may use the part of its min that it does not ask for.
    pub lends: bool,
    /// On the root of a separate tree: what that tree shares out.
    pub total: Option<Resources>,
    pub unschedulable: Option<Resources>,
    /// What pods may be charged up to, where that is not max.
    pub admission: Option<Resources>,
    /// What the status lists as used, zeros included, of the resources whose max may not go below that.
    pub strictly_used: Resources,
    pub stored: Figures,
    pub charges: Charges,
    pub problems: Vec<Problem>,
}

/// A quota's position in its tree, and the namespaces whose pods belong to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// [`ROOT`] where the label is absent or empty; `None` only for the root itself.
    pub parent: Option<Text>,
    pub tree: Option<Text>,
    pub is_parent: bool,
    /// Whether it heads a separate tree.
    pub is_root: bool,
    pub namespaces: Vec<Text>,
}

impl Quota {
    pub fn is_built_in(&self) -> bool {
        BUILT_INS.contains(&self.name.as_str())
    }

    /// Whether it has this label with the value `true`.
    pub fn is_marked(&self, label: &str) -> bool {
        self.labels.get(label) == Some("true")
    }

    /// Max stands in where the annotation is absent, invalid or all zero.
    pub fn weight(&self) -> &Resources {
        let annotated = self.shared_weight.as_ref();
        annotated.filter(|weight| weight.iter().any(|(_, amount)| amount != 0)).unwrap_or(&self.max)
    }

    /// The resources in max that the weight lacks. It can borrow none of these.
    pub fn unweighted(&self) -> impl Iterator<Item = &Text> {
        self.max.iter().map(|(name, _)| name).filter(|name| self.weight().get(name).is_none())
    }

    pub fn problem(&self, field: &str) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.field == field)
    }
}

/// One of the amounts that make up a quota's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Used,
    Runtime,
    Request,
    ChildRequest,
    Guaranteed,
    Allocated,
    NonPreemptibleRequest,
    NonPreemptibleUsed,
}

impl Figure {
    pub const ALL: [Self; 8] = [
        Self::Used,
        Self::Runtime,
        Self::Request,
        Self::ChildRequest,
        Self::Guaranteed,
        Self::Allocated,
        Self::NonPreemptibleRequest,
        Self::NonPreemptibleUsed,
    ];

    /// `None` for `Used`, which is stored in the status.
    pub fn annotation(self) -> Option<&'static str> {
        Some(match self {
            Self::Used => return None,
            Self::Runtime => "quota.scheduling.koordinator.sh/runtime",
            Self::Request => "quota.scheduling.koordinator.sh/request",
            Self::ChildRequest => "quota.scheduling.koordinator.sh/child-request",
            Self::Guaranteed => "quota.scheduling.koordinator.sh/guaranteed",
            Self::Allocated => "quota.scheduling.koordinator.sh/allocated",
            Self::NonPreemptibleRequest => "quota.scheduling.koordinator.sh/non-preemptible-request",
            Self::NonPreemptibleUsed => "quota.scheduling.koordinator.sh/non-preemptible-used",
        })
    }

    pub fn name(self) -> &'static str {
        self.annotation().and_then(|annotation| annotation.split_once('/')).map_or("used", |(_, name)| name)
    }
}

/// Every [`Figure`] of one quota. Zero amounts are left out, so equal figures mean the same thing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figures([Resources; Figure::ALL.len()]);

impl Index<Figure> for Figures {
    type Output = Resources;

    fn index(&self, figure: Figure) -> &Resources {
        &self.0[figure as usize]
    }
}

impl IndexMut<Figure> for Figures {
    fn index_mut(&mut self, figure: Figure) -> &mut Resources {
        &mut self.0[figure as usize]
    }
}

/// The pods that admission let in and that the accounting may not have seen yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Charges {
    /// The quota's whole charge when this was written, these pods included.
    pub total: Resources,
    /// By `namespace/name`.
    pub pods: BTreeMap<String, Charge>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    pub requests: Resources,
    pub expires: Timestamp,
}

/// A field or annotation that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub field: &'static str,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is not valid: {}", self.field, self.cause)
    }
}

/// The JSON in an annotation. An empty one is absent.
pub(super) fn read<T: DeserializeOwned>(meta: &Meta, field: &'static str, problems: &mut Vec<Problem>) -> Option<T> {
    let text = meta.annotation(field).filter(|text| !text.is_empty())?;
    serde_json::from_str(text).unwrap_or_else(|error| {
        problems.push(Problem { field, cause: error.to_string() });
        None
    })
}

pub(super) fn non_empty(label: Option<&str>) -> Option<Text> {
    label.filter(|value| !value.is_empty()).map(Text::from)
}

impl View for Quota {
    const KIND: &'static Kind = kind::QUOTA;
    type Wire = Wire;

    fn project(key: &Key, Wire { metadata: meta, spec, status }: Wire) -> Result<Self, DecodeError> {
        let mut problems = Vec::new();
        let mut stored = Figures::default();
        stored[Figure::Used] = status.used.clone();
        for figure in Figure::ALL {
            if let Some(amounts) = figure.annotation().and_then(|field| read(&meta, field, &mut problems)) {
                stored[figure] = amounts;
            }
            stored[figure].retain(|_, amount| amount != 0);
        }
        let strict_keys: Vec<String> = read(&meta, STRICT_KEYS_ANNOTATION, &mut problems).unwrap_or_default();
        let mut strictly_used = status.used;
        strictly_used.retain(|name, _| strict_keys.iter().any(|key| names::current(key) == name));
        let [shared_weight, total, unschedulable, admission] =
            [WEIGHT_ANNOTATION, TOTAL_ANNOTATION, UNSCHEDULABLE_ANNOTATION, ADMISSION_ANNOTATION]
                .map(|field| read(&meta, field, &mut problems).map(Resources::with_current_names));
        Ok(Self {
            key: key.clone(),
            name: key.name().into(),
            labels: meta.labels.iter().collect(),
            place: Place {
                parent: (key.name() != ROOT).then(|| non_empty(meta.label(PARENT_LABEL)).unwrap_or(ROOT.into())),
                tree: non_empty(meta.label(TREE_LABEL)),
                is_parent: meta.label(IS_PARENT_LABEL) == Some("true"),
                is_root: meta.label(IS_ROOT_LABEL) == Some("true"),
                namespaces: read(&meta, NAMESPACES_ANNOTATION, &mut problems).unwrap_or_default(),
            },
            min: spec.min.with_current_names(),
            max: spec.max.with_current_names(),
            shared_weight,
            lends: meta.label(LENDS_LABEL) != Some("false"),
            total,
            unschedulable,
            admission,
            strictly_used,
            stored,
            charges: read(&meta, CHARGES_ANNOTATION, &mut problems).unwrap_or_default(),
            problems,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub status: Status,
}

wire_object!(Wire);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub min: Resources,
    pub max: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub used: Resources,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Encoding, decode};

    fn annotated(annotations: Value) -> Quota {
        let metadata = json!({"name": "team", "namespace": "n", "annotations": annotations});
        decode(Encoding::Json, json!({"metadata": metadata, "spec": {"max": {"cpu": 4}}}).to_string().as_bytes())
            .unwrap()
            .1
    }

    #[test]
    fn a_bad_annotation_is_named_and_the_rest_are_still_read() {
        let quota = annotated(json!({TOTAL_ANNOTATION: r#"{"cpu": "lots"}"#, NAMESPACES_ANNOTATION: r#"["a"]"#}));
        assert!(quota.problem(TOTAL_ANNOTATION).unwrap().to_string().contains("\"lots\" is not a quantity"));
        assert_eq!((quota.total, quota.place.namespaces), (None, vec!["a".into()]));
    }

    #[test]
    fn max_is_the_weight_where_the_annotation_is_absent_invalid_or_all_zero() {
        for text in ["", "{", "null", r#"{"cpu": 0}"#] {
            assert_eq!(annotated(json!({WEIGHT_ANNOTATION: text})).weight().amount("cpu"), 4000, "{text}");
        }
        assert_eq!(annotated(json!({WEIGHT_ANNOTATION: r#"{"memory": 1}"#})).weight().amount("cpu"), 0);
    }
}
