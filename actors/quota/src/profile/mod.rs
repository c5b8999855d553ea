//! The reconciler that keeps each ElasticQuotaProfile's root quota as large as the nodes that it selects.

pub mod root;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use headroom_model::{
    Key, Options, Text, View, names,
    views::{
        Node,
        quota::{Quota, TREE_LABEL},
        quota_profile::QuotaProfile,
    },
};
use headroom_runtime::{
    Change, Child, Desired, Event, ReconcileContext, Reconciler, Subscription, Update, Watch, cluster::ClusterError,
};
use serde_json::json;

use self::root::{RootQuota, quota_key, selects, tree_id};

const COMPONENT: &str = "quotaprofile-controller";
/// Nodes tend to join and leave in groups.
const NODE_DELAY: Duration = Duration::from_millis(500);
/// What nodes lend moves with every report, and would otherwise rewrite the quota as often.
const LENDING_DELAY: Duration = Duration::from_secs(10);

/// The controller `quotaprofile`.
pub fn profile_controller(_: &Options) -> Vec<Child> {
    let child = Child::reconciler("quotaprofile", |dependencies| Profiles {
        profiles: dependencies.subscribe(),
        nodes: dependencies.subscribe(),
        quotas: dependencies.subscribe(),
        claims: BTreeMap::new(),
        wanted: BTreeMap::new(),
    });
    // People write each of these fields too, so a replay keeps none of them against the recording.
    let child = child.owns(QuotaProfile::KIND, |_| {}).owns(Quota::KIND, |_| {});
    vec![child.needs(Watch::all::<QuotaProfile>()).needs(Watch::all::<Quota>()).needs(Watch::all::<Node>())]
}

/// Its keys are those of quotas, so that two profiles which name one quota cannot overwrite each other.
struct Profiles {
    profiles: Subscription<QuotaProfile>,
    nodes: Subscription<Node>,
    quotas: Subscription<Quota>,
    /// The profiles that name each quota. The first by key owns it.
    claims: BTreeMap<Key, BTreeMap<Key, Arc<QuotaProfile>>>,
    wanted: BTreeMap<Key, Arc<RootQuota>>,
}

impl Reconciler for Profiles {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        self.profiles.drain(|Update { key, old, new }| {
            if let Some(quota) = old.as_deref().map(quota_key) {
                self.claims.entry(quota.clone()).or_default().remove(key);
                cx.enqueue(quota);
            }
            if let Some(profile) = new {
                self.claims.entry(quota_key(profile)).or_default().insert(key.clone(), profile.clone());
                cx.enqueue(quota_key(profile));
            }
        });
        self.nodes.drain(|update| {
            if self.wanted.is_empty() {
                return;
            }
            let Some(due) = delay_for(update).and_then(|delay| cx.now().checked_add(delay).ok()) else { return };
            for (quota, profiles) in &self.claims {
                let sides = || update.old.iter().chain(&update.new);
                if profiles.values().next().is_some_and(|profile| sides().any(|node| selects(profile, node))) {
                    cx.enqueue_at(quota.clone(), due);
                }
            }
        });
        self.quotas.drain(|Update { key, new, .. }| {
            if self.wanted.get(key).is_some_and(|root| new.as_ref().is_none_or(|quota| !root.is_stored_in(quota))) {
                cx.enqueue(key.clone());
            }
        });
    }

    fn reconcile(&mut self, quota: &Key, cx: &mut ReconcileContext) {
        let profiles: Vec<_> = self.claims.get(quota).into_iter().flat_map(BTreeMap::values).cloned().collect();
        if profiles.is_empty() {
            self.claims.remove(quota);
        }
        let mut owner = None;
        for profile in &profiles {
            cx.ensure(profile.key.clone(), TreeLabel(tree_id(profile)));
            let why_skipped = why_skipped(profile, &profiles[0]);
            for fault in profile
                .problems
                .iter()
                .map(|problem| format!("{problem}; it counts as absent"))
                .chain(why_skipped.clone())
            {
                let message = format!("{}: {fault}", profile.key);
                cx.report(Event::warning::<QuotaProfile>(&profile.key, COMPONENT, "InvalidProfile", message));
            }
            owner = owner.or(why_skipped.is_none().then_some(profile));
        }
        let Some(profile) = owner else {
            self.wanted.remove(quota);
            return cx.retract::<Quota>(quota.clone());
        };
        let nodes = self.nodes.all();
        let root = Arc::new(RootQuota::of(profile, nodes.iter().map(|(_, node)| &**node)));
        self.wanted.insert(quota.clone(), root.clone());
        cx.ensure(quota.clone(), Wanted { profile: profile.key.clone(), root });
    }
}

/// How long a profile may wait to take in this change of a node; `None` if no profile can care.
fn delay_for(update: &Update<Node>) -> Option<Duration> {
    let firm = |node: &Node| {
        let mut allocatable = node.allocatable.clone();
        allocatable.retain(|name, _| !names::LENT.contains(&name));
        allocatable
    };
    if update.changes(|node| (&node.labels, node.cordoned, node.ready, firm(node))) {
        return Some(NODE_DELAY);
    }
    update.changes(|node| &node.allocatable).then_some(LENDING_DELAY)
}

/// Why this profile leaves its quota as it is.
fn why_skipped(profile: &QuotaProfile, first: &QuotaProfile) -> Option<String> {
    match &profile.selector {
        _ if profile.quota_name.is_empty() => Some("spec.quotaName is empty".into()),
        _ if profile.key != first.key => Some(format!("its quota already belongs to the profile {}", first.key)),
        Err(error) => Some(format!("spec.nodeSelector is not valid, so its quota is left as it is: {error}")),
        Ok(_) => None,
    }
}

struct TreeLabel(Text);

impl Desired for TreeLabel {
    type View = QuotaProfile;

    fn change(&self, stored: Option<&QuotaProfile>) -> Option<Change> {
        let patch = || Change::patch(json!({"metadata": {"labels": {TREE_LABEL: self.0}}})).if_unchanged();
        stored?.tree.is_none().then(patch)
    }
}

struct Wanted {
    profile: Key,
    root: Arc<RootQuota>,
}

impl Desired for Wanted {
    type View = Quota;

    fn change(&self, stored: Option<&Quota>) -> Option<Change> {
        match stored {
            None => Some(Change::create(self.root.fields(None))),
            Some(quota) => (!self.root.is_stored_in(quota)).then(|| Change::patch(self.root.fields(stored))),
        }
    }

    fn attempted(&self, verb: &str, result: Result<(), &ClusterError>) -> Option<Event> {
        // A conflict only means that our view was behind.
        let error = result.err().filter(|error| !error.is(409))?;
        let (reason, verb) =
            if verb == "create" { ("CreateQuotaFailed", verb) } else { ("UpdateQuotaFailed", "update") };
        let message = format!("{}: cannot {verb} its quota: {error}", self.profile);
        Some(Event::warning::<QuotaProfile>(&self.profile, COMPONENT, reason, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::node;

    #[test]
    fn a_change_in_what_a_node_lends_waits_longer_than_a_cordon() {
        let delay =
            |new: Node| delay_for(&Update { key: "n".into(), old: Some(node(4).into()), new: Some(new.into()) });
        let mut lending = node(4);
        lending.allocatable.set(names::BATCH_CPU, 1000);
        assert_eq!(delay(lending), Some(LENDING_DELAY));
        assert_eq!(delay(Node { cordoned: true, ..node(4) }), Some(NODE_DELAY));
        assert_eq!(delay(Node { capacity: node(8).allocatable, ..node(4) }), None);
    }
}
