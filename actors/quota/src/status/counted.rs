//! Which of the pods that admission charged for have reached the ledger.

use std::collections::{BTreeMap, HashSet};

use headroom_model::{Key, views::quota::Quota};

use super::desired::Counted;

#[derive(Debug, Default)]
pub struct CountedCharges {
    /// For each quota that lists charges.
    counted: BTreeMap<Key, Counted>,
    /// The pods created since the last recompute, which may be gone again by the next.
    created: HashSet<Key>,
}

impl CountedCharges {
    pub fn quota_changed(&mut self, key: &Key, quota: Option<&Quota>) {
        if quota.is_some_and(|quota| !quota.charges.pods.is_empty()) {
            self.counted.entry(key.clone()).or_default();
        } else {
            self.counted.remove(key);
        }
    }

    pub fn pod_created(&mut self, pod: &Key) {
        if !self.counted.is_empty() {
            self.created.insert(pod.clone());
        }
    }

    /// Call this whenever the ledger recomputes, so that a pod is counted here exactly when it is in the figures.
    /// Returns the quotas for which that changed.
    pub fn recompute<Q: AsRef<Quota>>(
        &mut self,
        quota: impl Fn(&Key) -> Option<Q>,
        exists: impl Fn(&str) -> bool,
    ) -> Vec<Key> {
        let created = std::mem::take(&mut self.created);
        let mut changed = Vec::new();
        for (key, counted) in &mut self.counted {
            let Some(quota) = quota(key) else { continue };
            let listed = quota.as_ref().charges.pods.iter().map(|(pod, charge)| (pod, charge.expires));
            let arrived = listed.filter(|(pod, expires)| {
                counted.get(*pod) == Some(expires) || created.contains(pod.as_str()) || exists(pod)
            });
            let arrived: Counted = arrived.map(|(pod, expires)| (pod.clone(), expires)).collect();
            if arrived != *counted {
                *counted = arrived;
                changed.push(key.clone());
            }
        }
        changed
    }

    pub fn counted(&self, quota: &Key) -> Counted {
        self.counted.get(quota).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use headroom_model::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::{
        charge::PendingCharges,
        fixtures::{cores, quota, view},
    };

    #[test]
    fn a_pod_has_arrived_if_it_exists_or_has_come_and_gone() {
        let mut charges = PendingCharges::of(&quota("team", "", 0, 10), Timestamp::UNIX_EPOCH);
        for pod in ["n/brief", "n/late", "n/stored"] {
            charges.add(&pod.into(), &cores(1));
        }
        let quota: Arc<Quota> =
            Arc::new(view(&json!({"metadata": {"name": "team", "annotations": charges.annotations()}})));
        let mut counted = CountedCharges::default();
        counted.quota_changed(&quota.key, Some(&quota));
        counted.pod_created(&"n/brief".into());
        assert_eq!(counted.recompute(|_| Some(quota.clone()), |pod| pod == "n/stored").len(), 1);
        assert_eq!(counted.recompute(|_| Some(quota.clone()), |_| false), []);
        assert_eq!(Vec::from_iter(counted.counted(&quota.key).into_keys()), ["n/brief", "n/stored"]);
    }
}
