//! Every fault of a set of quotas, with no cluster.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{
    Text,
    gates::Gates,
    views::quota::{PARENT_LABEL, Quota, ROOT},
};

use super::{Rule, Violation, own, relatives};
use crate::{
    Hierarchy,
    hierarchy::{Misplaced, counted_min},
    sums::{Sign, Sums},
};

/// The quotas as the webhook would store them, were they created from the top down: a child with no tree id takes its
/// parent's, and a weight keeps only the keys of max.
pub fn with_defaults(given: impl IntoIterator<Item = Arc<Quota>>) -> Hierarchy {
    let aligned = given.into_iter().map(|quota| {
        let mut quota = Arc::unwrap_or_clone(quota);
        if let Some(weight) = &mut quota.shared_weight {
            *weight = quota.max.iter().map(|(name, max)| (name.as_str(), weight.get(name).unwrap_or(max))).collect();
        }
        Arc::new(quota)
    });
    let mut quotas: Hierarchy = aligned.collect();
    // A child that inherits a tree is not visited again, so this ends even in a cycle.
    let in_a_tree = quotas.iter().filter(|quota| quota.place.tree.is_some() && quota.name.as_str() != ROOT);
    let mut parents: Vec<_> = in_a_tree.cloned().collect();
    while let Some(parent) = parents.pop() {
        let children: Vec<_> =
            quotas.children(&parent.name).filter(|child| child.place.tree.is_none()).cloned().collect();
        for mut child in children {
            Arc::make_mut(&mut child).place.tree.clone_from(&parent.place.tree);
            quotas.set(&child.key, Some(child.clone()));
            parents.push(child);
        }
    }
    quotas
}

/// What the webhooks would say to creating these quotas, parents first and siblings in order of name. The guarantee
/// rule is left out, because it depends on figures that only a cluster has.
///
/// The faults are in order of quota name. The time taken grows with the number of quotas alone.
pub fn check_all(given: impl IntoIterator<Item = Arc<Quota>>, gates: Gates) -> Vec<Violation> {
    let quotas = with_defaults(given);
    let misplaced = quotas.misplaced(gates);
    let mut mins_under = BTreeMap::<&Text, Sums>::new();
    let mut violations = Vec::new();
    for quota in quotas.iter() {
        violations.extend(own::violations(quota));
        violations.extend(own::taken_namespaces(quota, &quotas));
        match relatives::parent(quota, &quotas) {
            _ if matches!(misplaced.get(&quota.key), Some(Misplaced::Cycle(_))) => {
                violations.push(Violation::label(quota, PARENT_LABEL, Rule::Cycle));
            }
            Err(violation) => violations.push(*violation),
            Ok(None) => {}
            Ok(Some(parent)) => {
                violations.extend(relatives::against_parent(quota, parent, gates));
                // One that skips the sums could be created last, so it does not count against its siblings.
                if parent.place.is_parent && !relatives::skips_sums(quota) {
                    let mins = mins_under.entry(&parent.name).or_default();
                    let excess = relatives::beside_siblings(quota, parent, &mins.to_resources());
                    if excess.is_empty() {
                        mins.apply(Sign::Plus, counted_min(quota));
                    }
                    violations.extend(excess);
                }
            }
        }
        for duplicate in &quotas.with_name(&quota.name)[1..] {
            violations.push(Violation::name(duplicate, Rule::NameTaken(quota.key.clone())));
            violations.extend(own::violations(duplicate));
        }
    }
    violations
}
