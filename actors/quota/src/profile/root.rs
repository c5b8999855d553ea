//! The root quota that a profile asks for.

use std::collections::BTreeMap;

use headroom_model::{
    Format, Key, Quantity, Resources, Text,
    views::{
        Node,
        quota::{IS_ROOT_LABEL, PROFILE_LABEL, Quota, TOTAL_ANNOTATION, TREE_LABEL, UNSCHEDULABLE_ANNOTATION},
        quota_profile::QuotaProfile,
    },
};
use serde_json::{Value, json};

use crate::{
    patch,
    pool::{Supply, UNLIMITED},
    sums::Sign,
};

pub fn selects(profile: &QuotaProfile, node: &Node) -> bool {
    matches!(&profile.selector, Ok(Some(selector)) if selector.matches(&node.labels))
}

/// The profile's label, or else the decimal FNV-1a hash of `namespace/name`.
pub fn tree_id(profile: &QuotaProfile) -> Text {
    profile.tree.clone().unwrap_or_else(|| {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        profile.key.as_str().bytes().fold(0xcbf2_9ce4_8422_2325, step).to_string().as_str().into()
    })
}

pub fn quota_key(profile: &QuotaProfile) -> Key {
    Key::new(profile.key.namespace().unwrap_or_default(), &profile.quota_name)
}

/// The fields of the quota that the profile owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RootQuota {
    pub labels: BTreeMap<String, String>,
    pub min: Resources,
    pub max: Resources,
    pub total: Resources,
    /// The part of `total` that is on cordoned or unready nodes.
    pub unschedulable: Resources,
}

impl RootQuota {
    pub fn of<'a>(profile: &QuotaProfile, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let (mut all, mut unschedulable) = (Supply::default(), Supply::default());
        for node in nodes.into_iter().filter(|node| selects(profile, node)) {
            let allocatable = node.allocatable.clone().with_current_names();
            all.apply(Sign::Plus, &allocatable);
            if node.cordoned || !node.ready {
                unschedulable.apply(Sign::Plus, &allocatable);
            }
        }
        let scaled = |supply: &Supply| -> Resources {
            let scale = |amount: i64| profile.ratio.map_or(amount, |ratio| (amount as f64 * ratio) as i64);
            supply.total().iter().map(|(name, amount)| (name.as_str(), scale(amount))).collect()
        };
        let total = scaled(&all);
        let keys = || profile.resource_keys.iter().map(Text::as_str);
        let unlimited = Quantity::from_units(UNLIMITED, Format::Decimal);
        let tree = tree_id(profile);
        let labels = [(PROFILE_LABEL, profile.key.name())]
            .into_iter()
            .chain(profile.quota_labels.iter())
            .chain([(TREE_LABEL, tree.as_str()), (IS_ROOT_LABEL, "true")]);
        Self {
            labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
            min: keys().map(|name| (name, total.amount(name))).collect(),
            max: keys().map(|name| (name, Resources::amount_of(name, unlimited))).collect(),
            unschedulable: scaled(&unschedulable),
            total,
        }
    }

    pub fn is_stored_in(&self, quota: &Quota) -> bool {
        (&quota.min, &quota.max) == (&self.min, &self.max)
            && (quota.total.as_ref(), quota.unschedulable.as_ref()) == (Some(&self.total), Some(&self.unschedulable))
            && self.labels.iter().all(|(key, value)| quota.labels.get(key) == Some(value))
    }

    /// A merge patch of the stored quota, or the body of a new one.
    pub fn fields(&self, stored: Option<&Quota>) -> Value {
        let annotations = json!({
            TOTAL_ANNOTATION: json!(self.total).to_string(),
            UNSCHEDULABLE_ANNOTATION: json!(self.unschedulable).to_string(),
        });
        let min = patch::replacing(stored.map(|quota| &quota.min), &self.min);
        let max = patch::replacing(stored.map(|quota| &quota.max), &self.max);
        json!({"metadata": {"labels": self.labels, "annotations": annotations}, "spec": {"min": min, "max": max}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cores, node, quota, view};

    fn profile(spec: Value) -> QuotaProfile {
        view(&json!({"metadata": {"name": "a"}, "spec": spec}))
    }

    fn root(spec: Value) -> RootQuota {
        RootQuota::of(&profile(spec), &[node(10), Node { cordoned: true, ..node(30) }])
    }

    #[test]
    fn the_tree_id_is_the_hash_of_the_profiles_name() {
        assert_eq!(tree_id(&profile(json!({}))).as_str(), 0xaf63_dc4c_8601_ec8c_u64.to_string());
    }

    #[test]
    fn min_is_the_selected_nodes_times_the_ratio_cordoned_ones_included() {
        let root = root(json!({"nodeSelector": {}, "resourceRatio": "0.5"}));
        assert_eq!((root.min.amount("cpu"), root.min.get("memory")), (20_000, Some(0)));
        assert_eq!(root.unschedulable, cores(15));
    }

    #[test]
    fn a_ratio_out_of_range_counts_as_one_and_no_selector_selects_nothing() {
        assert_eq!(root(json!({"nodeSelector": {}, "resourceRatio": "1.5"})).total, cores(40));
        assert!(root(json!({})).total.is_empty());
    }

    #[test]
    fn what_was_written_reads_back_as_stored_and_other_resources_are_removed() {
        let root = root(json!({"nodeSelector": {}, "quotaLabels": {IS_ROOT_LABEL: "false", "team": "a"}}));
        let stored: Quota = view(&root.fields(None));
        assert!(root.is_stored_in(&stored) && stored.place.is_root);
        let other = Quota { max: [("gpu", 1)].into_iter().collect(), ..quota("q", "", 0, 0) };
        assert_eq!(root.fields(Some(&other))["spec"]["max"].get("gpu"), Some(&Value::Null));
    }
}
