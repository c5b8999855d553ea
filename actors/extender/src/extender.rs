//! The answers to filter, prioritize, preempt and bind, with no I/O.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use headroom_model::{
    Key, Timestamp,
    views::{Pod, claim::Claim},
};
use headroom_runtime::{Assumption, Dependencies, Store};

use crate::{
    cache::{Cache, Candidates, is_bound_or_gone},
    needs::Needs,
    protocol::{BindingArgs, FilterResult, HostPriority, Incoming, Victims},
    requeue::{Refusal, Waiting},
    sample,
};

/// A bind normally follows its filter within milliseconds. One that takes longer than this is not waited for.
pub const BIND_WAIT: Duration = Duration::from_millis(250);

pub struct Extender {
    pub cache: Cache,
    pub waiting: Waiting,
    claims: Store<Claim>,
    /// Where in the offered nodes the next search starts, so that every node gets its turn.
    next_start: usize,
}

fn on_node(pod: &Pod, node: &str) -> Arc<Pod> {
    Arc::new(Pod { node: Some(node.into()), ..pod.clone() })
}

impl Extender {
    pub fn new(dependencies: &Dependencies, slo_config: &Key) -> Self {
        let (mut cache, now) = (Cache::new(dependencies, slo_config), dependencies.handle.clock.now());
        cache.sync(now, |_, _| {});
        Self { waiting: Waiting::from_store(&cache, now), cache, claims: dependencies.handle.store(), next_start: 0 }
    }

    pub fn sync(&mut self, now: Timestamp) {
        self.cache.sync(now, |key, pods| drop(self.waiting.pods.forget(key, |pod| is_bound_or_gone(pod, pods))));
    }

    /// `None` if the answer depends on where a pod that was filtered just now is bound, and `may_wait` is set.
    /// Otherwise such pods count on all their candidates.
    pub fn filter<'a>(
        &mut self,
        pod: &Incoming,
        needs: &Needs,
        names: &[&'a str],
        may_wait: bool,
        now: Timestamp,
    ) -> Option<FilterResult<'a>> {
        let (Cache { nodes, filtered, .. }, key) = (&mut self.cache, &pod.identity.key);
        // The scheduler has given up any earlier attempt for this pod.
        filtered.forget(key, |_| true);
        nodes.forget(key, |_| true);
        self.waiting.pods.forget(key, |_| true);

        let (earlier, enough): (Vec<_>, _) = (filtered.iter().collect(), sample::size(nodes.count()));
        let (mut passed, mut refused, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let (tail, head) = names.split_at(self.next_start % names.len().max(1));
        for &name in head.iter().chain(tail) {
            let id = nodes.id(name);
            let in_flight = || earlier.iter().filter(|other| other.value.nodes.contains(id));
            others.clear();
            others.extend(in_flight().map(|other| &*other.value.pod));
            let node = nodes.get(id);
            match node.filter(&pod.view, &others, now) {
                Ok(()) => passed.push((name, id)),
                Err(unfit) => {
                    if !others.is_empty() && node.filter(&pod.view, &[], now).is_ok() {
                        if may_wait && in_flight().any(|other| now < other.time + BIND_WAIT) {
                            return None;
                        }
                        // The node has room again once those pods land elsewhere, which no update would show.
                        nodes.changed.insert(id);
                    }
                    refused.push((name, id, unfit.reason));
                }
            }
            if passed.len() == enough {
                break;
            }
        }
        self.next_start += passed.len() + refused.len();

        let mut result = FilterResult::default();
        if passed.is_empty() {
            let refusal = Refusal::new(pod.view.clone(), refused.iter().map(|(_, id, _)| *id).collect());
            self.waiting.pods.assume(pod.assumption(refusal, now));
            // The scheduler shows the reasons only when no node is left.
            result.failed_and_unresolvable_nodes =
                refused.into_iter().map(|(name, _, reason)| (name, reason)).collect();
        } else if !needs.claims.iter().all(|claim| self.claims.get(claim.as_str()).is_some_and(|it| it.is_bound)) {
            // Its bind may wait minutes for a volume, so we choose the node, and count the pod there and nowhere else.
            let (name, _) = passed.into_iter().max_by_key(|(_, id)| {
                let node = nodes.get(*id);
                (node.score(&pod.view, now), Reverse(node.pod_count))
            })?;
            nodes.assume_claiming(pod.assumption(on_node(&pod.view, name), now));
            result.node_names = vec![name];
        } else {
            if !needs.has_preferences {
                sample::shorten(&mut passed, |(_, id)| {
                    let node = nodes.get(*id);
                    (node.score(&pod.view, now), node.group)
                });
            }
            let candidates = Candidates { pod: pod.view.clone(), nodes: passed.iter().map(|(_, id)| *id).collect() };
            filtered.assume(pod.assumption(candidates, now));
            result.node_names = passed.into_iter().map(|(name, _)| name).collect();
        }
        Some(result)
    }

    pub fn prioritize<'a>(&mut self, pod: &Pod, names: &[&'a str], now: Timestamp) -> Vec<HostPriority<'a>> {
        let nodes = &mut self.cache.nodes;
        names.iter().map(|host| HostPriority { host, score: nodes.get(nodes.id(host)).score(pod, now) }).collect()
    }

    /// Keeps the nodes whose victims may be preempted, and where the pod would then pass our filter, which the scheduler
    /// does not ask. The pod waits for the nodes that the filter refuses.
    pub fn preempt(&mut self, pod: &Incoming, candidates: &mut BTreeMap<String, Victims>, now: Timestamp) {
        let (Cache { nodes, pods, .. }, mut refused) = (&self.cache, BTreeMap::new());
        candidates.retain(|name, victims| {
            let mut preemptible = Vec::new();
            let node = nodes.without(&name.as_str().into(), |running| {
                let stored = pods.stored(running.key.as_str());
                let is_victim =
                    stored.is_some_and(|stored| victims.pods.iter().any(|victim| *victim.uid == *stored.uid));
                if is_victim && !running.placement.is_protected {
                    preemptible.push(running.key.clone());
                }
                is_victim
            });
            // A victim that our watch has not delivered yet may be protected too.
            if preemptible.len() != victims.pods.len() {
                return false;
            }
            let fits = node.filter(&pod.view, &[], now).is_ok();
            if !fits {
                refused.insert(nodes.id(name), preemptible);
            }
            fits
        });
        if !refused.is_empty() {
            self.waiting.add_preemptor(pod, refused, now);
        }
    }

    /// Counts the pod on its node from now on. That stays so if our Binding fails, since the scheduler then sends its own.
    pub fn assume_binding(&mut self, key: &Key, args: &BindingArgs, now: Timestamp) {
        let filtered = self.cache.filtered.forget(key, |filtered| *filtered.uid == args.uid).pop();
        let stored = || self.cache.pods.stored(key.as_str()).filter(|stored| *stored.uid == args.uid);
        let known =
            filtered.map(|it| (it.value.pod, it.base)).or_else(|| stored().map(|it| (it.view, Some(it.version))));
        if let Some((pod, base)) = known {
            let value = on_node(&pod, &args.node);
            let binding = Assumption { key: key.clone(), uid: args.uid.as_str().into(), base, time: now, value };
            if !is_bound_or_gone(&binding, &self.cache.pods) {
                self.cache.nodes.assume_binding(binding);
            }
        }
    }
}
