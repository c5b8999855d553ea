//! The rules between a quota, its parent, its siblings and its children.

use std::sync::Arc;

use headroom_model::{
    Resources, Text,
    gates::{Gate, Gates},
    views::quota::{FORCE_UPDATE_LABEL, Figure, PARENT_LABEL, Quota, ROOT, TREE_LABEL},
};

use super::{Relative, Rule, Violation};
use crate::Hierarchy;

/// `quota` as it would stand among `quotas`, in place of any that has its name.
pub fn violations(quota: &Quota, quotas: &Hierarchy, gates: Gates) -> Vec<Violation> {
    if quota.name.as_str() == ROOT {
        return Vec::new();
    }
    let ancestors = || parent_name(quota).into_iter().flat_map(|parent| quotas.ancestry(parent));
    if parent_name(quota) == Some(&quota.name) || ancestors().any(|ancestor| ancestor.name == quota.name) {
        return vec![Violation::label(quota, PARENT_LABEL, Rule::Cycle)];
    }
    let mut violations = Vec::new();
    match parent(quota, quotas) {
        Err(violation) => violations.push(*violation),
        Ok(None) => {}
        Ok(Some(parent)) => {
            violations.extend(against_parent(quota, parent, gates));
            if !skips_sums(quota) {
                violations.extend(beside_siblings(quota, parent, &quotas.mins_under(&parent.name, Some(&quota.name))));
            }
        }
    }
    violations.extend(against_children(quota, quotas, gates));
    if violations.is_empty() && gates.is_on(Gate::ElasticQuotaGuaranteeUsage) {
        violations.extend(unguaranteed(quota, quotas));
    }
    violations
}

/// `None` at the top: the root imposes nothing.
pub fn parent_name(quota: &Quota) -> Option<&Text> {
    quota.place.parent.as_ref().filter(|name| name.as_str() != ROOT)
}

pub fn parent<'a>(quota: &Quota, quotas: &'a Hierarchy) -> Result<Option<&'a Quota>, Box<Violation>> {
    let missing = || Box::new(Violation::label(quota, PARENT_LABEL, Rule::MissingParent));
    parent_name(quota).map(|name| quotas.get(name).map(Arc::as_ref).ok_or_else(missing)).transpose()
}

pub fn skips_sums(quota: &Quota) -> bool {
    quota.place.is_root || quota.is_marked(FORCE_UPDATE_LABEL)
}

fn is_lone_leaf(quota: &Quota) -> bool {
    parent_name(quota).is_none() && !quota.place.is_parent
}

fn siblings<'a>(quota: &'a Quota, quotas: &'a Hierarchy) -> impl Iterator<Item = &'a Arc<Quota>> {
    parent_name(quota).into_iter().flat_map(|parent| quotas.children(parent)).filter(|other| other.name != quota.name)
}

/// A resource that `limit` does not name has a limit of zero.
fn above<'a>(amounts: &'a Resources, limit: &'a Resources) -> impl Iterator<Item = (&'a Text, i64)> {
    amounts.iter().filter(|(name, amount)| *amount > limit.amount(name))
}

fn outside<'a>(inner: &'a Resources, outer: &'a Resources) -> impl Iterator<Item = &'a Text> {
    inner.iter().map(|(name, _)| name).filter(|name| outer.get(name).is_none())
}

pub fn against_parent(quota: &Quota, parent: &Quota, gates: Gates) -> Vec<Violation> {
    if !parent.place.is_parent {
        return vec![Violation::label(quota, PARENT_LABEL, Rule::ParentIsLeaf)];
    }
    let relative = Relative::Parent(parent.name.clone());
    other_tree(quota, parent, &relative).into_iter().chain(other_keys(quota, parent, &relative, gates)).collect()
}

pub fn beside_siblings(quota: &Quota, parent: &Quota, their_mins: &Resources) -> Vec<Violation> {
    let mut mins = their_mins.clone();
    mins.add(&quota.min);
    let violation = |(name, sum): (&Text, i64)| {
        let [sum, min] = [sum, parent.min.amount(name)].map(|amount| Resources::quantity_of(name, amount));
        Violation::min(quota, name, Rule::SiblingsAboveMin { parent: parent.name.clone(), sum, min })
    };
    above(&mins, &parent.min).map(violation).collect()
}

fn against_children(quota: &Quota, quotas: &Hierarchy, gates: Gates) -> Vec<Violation> {
    let mut violations = Vec::new();
    for child in quotas.children(&quota.name) {
        let relative = Relative::Child(child.name.clone());
        violations.extend(other_tree(quota, child, &relative));
        if !is_lone_leaf(quota) {
            violations.extend(other_keys(quota, child, &relative, gates));
        }
    }
    if !is_lone_leaf(quota) && !skips_sums(quota) {
        let mins = quotas.mins_under(&quota.name, None);
        let violation = |(name, sum): (&Text, _)| {
            Violation::min(quota, name, Rule::ChildrenAboveMin(Resources::quantity_of(name, sum)))
        };
        violations.extend(above(&mins, &quota.min).map(violation));
    }
    violations
}

fn other_tree(quota: &Quota, other: &Quota, relative: &Relative) -> Option<Violation> {
    let rule = || Rule::OtherTree { relative: relative.clone(), tree: other.place.tree.clone() };
    (quota.place.tree != other.place.tree).then(|| Violation::label(quota, TREE_LABEL, rule()))
}

fn other_keys(quota: &Quota, other: &Quota, relative: &Relative, gates: Gates) -> Vec<Violation> {
    let (parent, child) = if let Relative::Parent(_) = relative { (other, quota) } else { (quota, other) };
    let may_have_fewer = gates.is_on(Gate::ElasticQuotaEnableUpdateResourceKey);
    let rule = if may_have_fewer { Rule::MaxKeysOutside } else { Rule::MaxKeysDiffer };
    let in_max = outside(&child.max, &parent.max).chain(outside(&parent.max, &child.max).filter(|_| !may_have_fewer));
    let in_min = outside(&child.min, &parent.min);
    in_max
        .map(|name| Violation::max(quota, name, rule(relative.clone())))
        .chain(in_min.map(|name| Violation::min(quota, name, Rule::MinKeysOutside(relative.clone()))))
        .collect()
}

/// A min above what the quota is guaranteed must fit, with what its relatives are, in some ancestor's guarantee.
fn unguaranteed(quota: &Quota, quotas: &Hierarchy) -> Vec<Violation> {
    let guaranteed = |quota: &'_ Quota| quota.stored[Figure::Guaranteed].clone();
    let fits = |needed: &Resources, quota: &Quota| above(needed, &quota.stored[Figure::Guaranteed]).next().is_none();
    if quota.place.tree.is_none() || skips_sums(quota) || is_lone_leaf(quota) || fits(&quota.min, quota) {
        return Vec::new();
    }
    let (mut top, mut needed) = (quota, guaranteed(quota));
    needed.raise_to(&quota.min);
    let ancestors = parent_name(quota).into_iter().flat_map(|parent| quotas.ancestry(parent));
    for ancestor in ancestors.take_while(|ancestor| ancestor.name.as_str() != ROOT) {
        siblings(top, quotas).for_each(|sibling| needed.add(&sibling.stored[Figure::Guaranteed]));
        needed.raise_to(&ancestor.min);
        if fits(&needed, ancestor) {
            return Vec::new();
        }
        top = ancestor;
    }
    let most = guaranteed(top);
    let violation = |(name, needed): (&Text, i64)| {
        let [needed, guaranteed] = [needed, most.amount(name)].map(|amount| Resources::quantity_of(name, amount));
        Violation::min(quota, name, Rule::NotGuaranteed { top: top.name.clone(), needed, guaranteed })
    };
    above(&needed, &most).map(violation).collect()
}
