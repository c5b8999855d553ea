//! What is wrong with a quota: the object, the field, the value and the rule.

use std::fmt;

use headroom_model::{
    Key, Quantity, Resources, Text, escaped,
    views::quota::{FORCE_UPDATE_LABEL, IS_PARENT_LABEL, Problem, Quota},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub quota: Key,
    pub field: Field,
    /// `None` where the field is not set, or could not be read.
    pub value: Option<String>,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Name,
    Label(&'static str),
    Annotation(&'static str),
    Min(Text),
    Max(Text),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relative {
    Parent(Text),
    Child(Text),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rule {
    #[error("quota names are unique across namespaces, and {0} has this one")]
    NameTaken(Key),
    #[error("a namespace belongs to one quota, and {namespace} belongs to {holder}")]
    NamespaceTaken { namespace: Text, holder: Key },
    #[error("it must be valid JSON of the right form: {0}")]
    Unreadable(String),
    /// The one fault that does not refuse a quota.
    #[error("it is ignored, because it is not valid JSON of the right form: {0}")]
    Ignored(String),
    #[error("the amount of {0} may not be negative")]
    Negative(Text),
    #[error("every resource in min must be in max too")]
    MinWithoutMax,
    #[error("min may not be above max, which is {0}")]
    MinAboveMax(Quantity),
    #[error("max-strict-check-resource-keys lists this resource, so max must cover the {0} in use")]
    MaxBelowUsed(Quantity),
    #[error("the parent must exist")]
    MissingParent,
    #[error("the parent must have the label {IS_PARENT_LABEL}=true")]
    ParentIsLeaf,
    #[error("a quota cannot be under itself or one of its descendants")]
    Cycle,
    #[error("a quota is in the same tree as {relative}, which is in {}", tree_name(tree))]
    OtherTree { relative: Relative, tree: Option<Text> },
    #[error(
        "max must name the same resources as that of {0}; to add one to a tree, turn on the feature gate \
         ElasticQuotaEnableUpdateResourceKey and add it from the top down"
    )]
    MaxKeysDiffer(Relative),
    #[error("a child's max may name only resources that its parent's does; compare {0}")]
    MaxKeysOutside(Relative),
    #[error("a child's min may name only resources that its parent's does; compare {0}")]
    MinKeysOutside(Relative),
    #[error(
        "the mins under {parent} would add up to {sum}, above its own min of {min} \
         (the label {FORCE_UPDATE_LABEL}=true skips this rule)"
    )]
    SiblingsAboveMin { parent: Text, sum: Quantity, min: Quantity },
    #[error("min must cover its children's, which add up to {0} (the label {FORCE_UPDATE_LABEL}=true skips this rule)")]
    ChildrenAboveMin(Quantity),
    #[error("no ancestor can guarantee that much: {top} would need {needed} and is guaranteed {guaranteed}")]
    NotGuaranteed { top: Text, needed: Quantity, guaranteed: Quantity },
    #[error("the root and system quotas cannot be changed")]
    Fixed,
    #[error("a built-in quota cannot be deleted")]
    Permanent,
    #[error("this replica has not seen the quota yet; try again")]
    Unknown,
    #[error("a quota cannot change trees, and this one is in {}", tree_name(.0))]
    TreeChanged(Option<Text>),
    #[error("a quota with children stays a parent, and this one has {count}, such as {first}")]
    StaysParent { count: usize, first: Text },
    #[error("a quota with pods cannot become a parent, and this one has {0}")]
    StaysLeaf(QuotaPods),
    #[error("a quota with children cannot be deleted, and this one has {count}, such as {first}")]
    HasChildren { count: usize, first: Text },
    #[error("a quota with pods cannot be deleted, and this one has {0}")]
    HasPods(QuotaPods),
}

/// Some of the pods that belong to a quota, and how to find them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuotaPods {
    #[error("{count} with the label {}={quota}", headroom_model::names::QUOTA_NAME_LABEL)]
    Labelled { count: usize, quota: Text },
    #[error("{count} in the namespace {namespace}")]
    InNamespace { count: usize, namespace: Text },
}

fn tree_name(tree: &Option<Text>) -> String {
    tree.as_ref().map_or("the default tree".into(), |tree| format!("the tree {tree}"))
}

impl Violation {
    fn new(quota: &Quota, field: Field, value: Option<impl ToString>, rule: Rule) -> Self {
        Self { quota: quota.key.clone(), field, value: value.map(|value| value.to_string()), rule }
    }

    pub fn name(quota: &Quota, rule: Rule) -> Self {
        Self::new(quota, Field::Name, Some(&quota.name), rule)
    }

    pub(super) fn label(quota: &Quota, label: &'static str, rule: Rule) -> Self {
        Self::new(quota, Field::Label(label), quota.labels.get(label), rule)
    }

    pub(super) fn annotation(quota: &Quota, annotation: &'static str, value: serde_json::Value, rule: Rule) -> Self {
        Self::new(quota, Field::Annotation(annotation), Some(value), rule)
    }

    pub(super) fn problem(quota: &Quota, problem: &Problem, rule: fn(String) -> Rule) -> Self {
        Self::new(quota, Field::Annotation(problem.field), None::<&str>, rule(problem.cause.clone()))
    }

    pub(super) fn min(quota: &Quota, resource: &Text, rule: Rule) -> Self {
        Self::new(quota, Field::Min(resource.clone()), stated(&quota.min, resource), rule)
    }

    pub(super) fn max(quota: &Quota, resource: &Text, rule: Rule) -> Self {
        Self::new(quota, Field::Max(resource.clone()), stated(&quota.max, resource), rule)
    }

    /// Whether the webhook refuses a quota for this. Otherwise it warns.
    pub fn refuses(&self) -> bool {
        !matches!(self.rule, Rule::Ignored(_))
    }

    /// The field, the value and the rule, safe to print.
    pub fn reason(&self) -> String {
        let Self { field, rule, .. } = self;
        escaped(&match (&self.value, rule) {
            (Some(value), _) => format!("{field} is \"{value}\": {rule}"),
            (None, Rule::Unreadable(_) | Rule::Ignored(_)) => format!("{field}: {rule}"),
            (None, _) => format!("{field} is not set: {rule}"),
        })
    }
}

fn stated(amounts: &Resources, resource: &str) -> Option<Quantity> {
    amounts.get(resource).map(|amount| Resources::quantity_of(resource, amount))
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ElasticQuota {}: {}", escaped(self.quota.as_str()), self.reason())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name => write!(f, "metadata.name"),
            Self::Label(key) => write!(f, "metadata.labels[{key}]"),
            Self::Annotation(key) => write!(f, "metadata.annotations[{key}]"),
            Self::Min(resource) => write!(f, "spec.min[{resource}]"),
            Self::Max(resource) => write!(f, "spec.max[{resource}]"),
        }
    }
}

impl fmt::Display for Relative {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Parent(name) => write!(f, "its parent {name}"),
            Self::Child(name) => write!(f, "its child {name}"),
        }
    }
}
