//! Every fault of a set of quotas, with no cluster.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{
    Text,
    gates::Gates,
    views::quota::{PARENT_LABEL, Quota, ROOT},
};

use super::{Rule, Violation, family, own};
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
    // An heir has a tree from then on and is not met again, so this ends even in a cycle.
    let in_a_tree = quotas.iter().filter(|quota| quota.place.tree.is_some() && quota.name.as_str() != ROOT);
    let mut parents: Vec<_> = in_a_tree.cloned().collect();
    while let Some(parent) = parents.pop() {
        let heirs: Vec<_> = quotas.children(&parent.name).filter(|child| child.place.tree.is_none()).cloned().collect();
        for mut heir in heirs {
            Arc::make_mut(&mut heir).place.tree.clone_from(&parent.place.tree);
            quotas.set(&heir.key, Some(heir.clone()));
            parents.push(heir);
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
    let mut faults = Vec::new();
    for quota in quotas.iter() {
        faults.extend(own::faults(quota));
        faults.extend(own::taken_namespaces(quota, &quotas));
        match family::parent(quota, &quotas) {
            _ if matches!(misplaced.get(&quota.key), Some(Misplaced::Cycle(_))) => {
                faults.push(Violation::label(quota, PARENT_LABEL, Rule::Cycle));
            }
            Err(fault) => faults.push(*fault),
            Ok(None) => {}
            Ok(Some(parent)) => {
                faults.extend(family::against_parent(quota, parent, gates));
                // One that skips the sums could be created last, so it is in nobody's way.
                if parent.place.is_parent && !family::skips_sums(quota) {
                    let mins = mins_under.entry(&parent.name).or_default();
                    let excess = family::beside_siblings(quota, parent, &mins.to_resources());
                    if excess.is_empty() {
                        mins.apply(Sign::Plus, counted_min(quota));
                    }
                    faults.extend(excess);
                }
            }
        }
        for namesake in &quotas.namesakes(&quota.name)[1..] {
            faults.push(Violation::name(namesake, Rule::NameTaken(quota.key.clone())));
            faults.extend(own::faults(namesake));
        }
    }
    faults
}
