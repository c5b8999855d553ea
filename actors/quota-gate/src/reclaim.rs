//! Takes back what a quota has borrowed, once another quota's pods need it.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use headroom_model::{
    Key, Resources, Text, Timestamp,
    gates::Gate,
    views::{Pod, pod::Phase, quota::Quota},
};
use headroom_quota::sums::{Sign, Sums};
use headroom_runtime::{Handle, ReconcileContext};

use crate::{
    Queues,
    plan::Shares,
    writes::{Action, Outcome, PodWrite},
};

/// A pod that has been lifted for less than this may simply not have had its turn in the scheduler.
const SCHEDULING: Duration = Duration::from_secs(10);
/// The time between rounds, and from a victim's end to the next, in which the scheduler can use the room.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(20);
/// A victim that is still terminating after this long delays no further round.
const LONGEST_TERMINATION: Duration = Duration::from_secs(300);
/// A pod that could not be evicted is passed over for this long.
const PASSED_OVER: Duration = Duration::from_secs(120);

/// What the quotas of one tree lack within their shares, and one of the pods that wait for it.
type Needs = BTreeMap<Option<Text>, (Resources, Arc<Pod>)>;

fn less(mut amounts: Resources, taken: &Resources) -> Resources {
    amounts.combine(taken, i64::saturating_sub);
    amounts.retain(|_, amount| amount > 0);
    amounts
}

fn at_most(amounts: &Resources, limit: &Resources) -> Resources {
    amounts.iter().map(|(name, amount)| (name.as_str(), amount.min(limit.amount(name)))).filter(|it| it.1 > 0).collect()
}

/// Of `candidates`, least important first, those to evict to free `goal`. None can be left out without freeing less.
fn choose<T>(candidates: Vec<(T, Resources)>, goal: &Resources) -> Vec<(T, Resources)> {
    let (mut chosen, mut freed) = (Vec::new(), Resources::default());
    for (unit, frees) in candidates {
        if !at_most(&less(goal.clone(), &freed), &frees).is_empty() {
            freed.add(&frees);
            chosen.push((unit, frees));
        }
    }
    let reached = at_most(goal, &freed);
    for at in (0..chosen.len()).rev() {
        let without = less(freed.clone(), &chosen[at].1);
        if at_most(goal, &without) == reached {
            chosen.remove(at);
            freed = without;
        }
    }
    chosen
}

impl Queues {
    fn tree(&self, quota: &Quota) -> Option<Text> {
        quota.place.tree.clone().filter(|_| self.gates.is_on(Gate::MultiQuotaTree))
    }

    /// What its own bound pods ask for, in the resources that it limits.
    fn bound(&self, quota: &Quota) -> Resources {
        let mut bound = Sums::default();
        self.pods_in(quota).for_each(|pods| bound.apply(Sign::Plus, pods.bound.all.iter()));
        let mut bound = bound.to_resources();
        bound.retain(|name, _| quota.max.get(name).is_some());
        bound
    }

    /// Only lifted pods count: a gated one would not start however many others were evicted.
    fn needs(&self, shares: Shares, lifted_before: Timestamp) -> Needs {
        let mut needs = Needs::new();
        for quota in self.quotas.iter() {
            let lifted_at = |pod: &Pod| pod.unbound.as_ref().and_then(|it| it.lifted).unwrap_or(pod.created_at());
            let lifted = self.pods_in(quota).flat_map(|pods| pods.lifted.values());
            let unplaced: Vec<_> =
                lifted.filter(|pod| !pod.has_quota_gate() && lifted_at(pod) <= lifted_before).collect();
            let Some((first, share)) = unplaced.first().and_then(|first| Some((*first, shares(quota)?))) else {
                continue;
            };
            let mut asked = Resources::default();
            unplaced.iter().for_each(|pod| asked.add(self.requests(pod)));
            let need = at_most(&asked, &less(share, &self.bound(quota)));
            if !need.is_empty() {
                needs.entry(self.tree(quota)).or_insert_with(|| (Resources::default(), first.clone())).0.add(&need);
            }
        }
        needs
    }
}

#[derive(Default)]
pub struct Reclaimer {
    over_since: BTreeMap<Text, Timestamp>,
    /// The last round's victims.
    victims: BTreeMap<Key, Outcome>,
    evicted_at: Timestamp,
    next_round: Timestamp,
    passed_over_until: BTreeMap<Key, Timestamp>,
}

impl Reclaimer {
    /// Evicts what is due. Returns whether any quota is over its share, so that it should be called again.
    pub fn reconcile(
        &mut self,
        queues: &Queues,
        shares: Shares,
        handle: &Handle,
        term: Option<u64>,
        cx: &mut ReconcileContext,
    ) -> bool {
        let (Some(after), now) = (queues.options.reclaim_after, cx.now()) else { return false };
        let over = queues.quotas.iter().filter_map(|quota| Some((quota, less(queues.bound(quota), &shares(quota)?))));
        let mut over: Vec<_> = over.filter(|(_, excess)| !excess.is_empty()).collect();
        let since = |quota: &Quota| (quota.name.clone(), self.over_since.get(&quota.name).copied().unwrap_or(now));
        self.over_since = over.iter().map(|(quota, _)| since(quota)).collect();
        over.retain(|(quota, _)| self.over_since[&quota.name] + after <= now);

        let pods = handle.store::<Pod>();
        let is_terminating = |key: &Key| pods.get(key.as_str()).is_some_and(|pod| pod.terminating);
        if now < self.evicted_at + LONGEST_TERMINATION && self.victims.keys().any(is_terminating) {
            self.next_round = now + BETWEEN_ROUNDS;
        }
        if now < self.next_round && !over.is_empty() {
            return true;
        }
        let earlier = std::mem::take(&mut self.victims);
        let refused = earlier.iter().filter(|(_, outcome)| outcome.get() == Some(&false));
        self.passed_over_until.extend(refused.map(|(key, _)| (key.clone(), now + PASSED_OVER)));
        self.passed_over_until.retain(|_, until| *until > now);

        let mut needs = if over.is_empty() { Needs::new() } else { queues.needs(shares, now - after.min(SCHEDULING)) };
        for (quota, excess) in over {
            let Some((need, waiting)) = needs.get_mut(&queues.tree(quota)) else { continue };
            for (unit, frees) in self.victims_in(quota, excess, need, queues, handle) {
                *need = less(need.clone(), &frees);
                for pod in unit {
                    let why = format!(
                        "evicted because the quota {} is over its share, and {} needs the room",
                        quota.name, waiting.key
                    );
                    let Some(write) = PodWrite::new(handle, term, &pod, Action::Evict(waiting.clone(), why)) else {
                        continue;
                    };
                    self.victims.insert(pod.key.clone(), write.outcome.clone());
                    cx.ensure(pod.key.clone(), write);
                    (self.evicted_at, self.next_round) = (now, now + BETWEEN_ROUNDS);
                }
            }
        }
        let unsent =
            earlier.into_iter().filter(|(key, outcome)| outcome.get().is_none() && !self.victims.contains_key(key));
        unsent.for_each(|(key, _)| cx.retract::<Pod>(key));
        !self.over_since.is_empty()
    }

    /// Single pods and whole gangs, each with what it frees in this quota.
    fn victims_in(
        &self,
        quota: &Quota,
        mut excess: Resources,
        need: &Resources,
        queues: &Queues,
        handle: &Handle,
    ) -> Vec<(Vec<Arc<Pod>>, Resources)> {
        if at_most(&excess, need).is_empty() {
            return Vec::new();
        }
        let counts =
            |pod: &Pod| pod.node.is_some() && pod.phase != Phase::Finished && queues.quota_of(pod) == quota.name;
        let may_go = |pod: &Arc<Pod>| pod.preemptible && !self.passed_over_until.contains_key(&pod.key);
        let mut candidates = BTreeMap::new();
        for (_, pod) in handle.store::<Pod>().all().into_iter().filter(|(_, pod)| counts(pod)) {
            if pod.terminating {
                excess = less(excess, queues.requests(&pod));
                continue;
            }
            // A gang is as important as its most important member, and is spared if it reaches into another quota.
            let unit = queues.evicted_with(&pod);
            let importance =
                unit.iter().map(|pod| (pod.priority, Reverse(pod.created), Reverse(pod.key.clone()))).max();
            if !candidates.contains_key(&importance)
                && unit.iter().all(|pod| may_go(pod) && queues.quota_of(pod) == quota.name)
            {
                let mut frees = Resources::default();
                unit.iter().filter(|pod| pod.node.is_some()).for_each(|pod| frees.add(queues.requests(pod)));
                candidates.insert(importance, (unit, frees));
            }
        }
        choose(candidates.into_values().collect(), &at_most(&excess, need))
    }
}
