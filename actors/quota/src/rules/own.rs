//! The rules that do not depend on a quota's parent or children.

use std::collections::BTreeSet;

use headroom_model::{
    Resources, Text,
    views::quota::{NAMESPACES_ANNOTATION, Problem, Quota, STRICT_KEYS_ANNOTATION, WEIGHT_ANNOTATION},
};
use serde_json::json;

use super::{Rule, Violation};
use crate::Hierarchy;

/// Any other annotation that does not parse counts as absent.
const MUST_PARSE: [&str; 2] = [WEIGHT_ANNOTATION, STRICT_KEYS_ANNOTATION];

pub fn violations(quota: &Quota) -> Vec<Violation> {
    let unreadable = |problem: &Problem| {
        Violation::problem(
            quota,
            problem,
            if MUST_PARSE.contains(&problem.field) { Rule::Unreadable } else { Rule::Ignored },
        )
    };
    let mut violations: Vec<_> = quota.problems.iter().map(unreadable).collect();
    violations.extend(negative(&quota.max).map(|name| Violation::max(quota, name, Rule::Negative(name.clone()))));
    violations.extend(negative(&quota.min).map(|name| Violation::min(quota, name, Rule::Negative(name.clone()))));
    violations.extend(quota.shared_weight.iter().flat_map(negative).map(|name| {
        Violation::annotation(quota, WEIGHT_ANNOTATION, json!(quota.shared_weight), Rule::Negative(name.clone()))
    }));
    violations.extend(quota.min.iter().filter_map(|(name, min)| match quota.max.get(name) {
        None => Some(Violation::min(quota, name, Rule::MinWithoutMax)),
        Some(max) => {
            (min > max).then(|| Violation::min(quota, name, Rule::MinAboveMax(Resources::quantity_of(name, max))))
        }
    }));
    let uncovered = quota.strictly_used.iter().filter(|(name, used)| quota.max.get(name).is_none_or(|max| *used > max));
    violations.extend(
        uncovered
            .map(|(name, used)| Violation::max(quota, name, Rule::MaxBelowUsed(Resources::quantity_of(name, used)))),
    );
    violations
}

fn negative(amounts: &Resources) -> impl Iterator<Item = &Text> {
    amounts.iter().filter(|(_, amount)| *amount < 0).map(|(name, _)| name)
}

/// A violation for each namespace in the quota's annotation that another quota lists too.
pub fn taken_namespaces(quota: &Quota, quotas: &Hierarchy) -> Vec<Violation> {
    let listed = &quota.place.namespaces;
    let taken = BTreeSet::from_iter(listed).into_iter().filter_map(|namespace| {
        let holder = quotas.listing(namespace).find(|other| other.name != quota.name)?.key.clone();
        let rule = Rule::NamespaceTaken { namespace: namespace.clone(), holder };
        Some(Violation::annotation(quota, NAMESPACES_ANNOTATION, json!([namespace]), rule))
    });
    taken.collect()
}
