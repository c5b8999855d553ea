//! The pods that name each quota and live in each namespace, including those that this replica has just admitted.

use headroom_model::{Text, Timestamp, views::Pod};
use headroom_quota::rules::PodCounts;
use headroom_runtime::{Assumed, Subscription};

use super::ASSUMED_FOR;

pub struct PodIndex {
    pods: Subscription<Pod>,
    /// With the quota that each one's label names.
    pub assumed: Assumed<Option<Text>>,
}

impl PodIndex {
    pub fn new(pods: Subscription<Pod>) -> Self {
        Self { pods, assumed: Assumed::new(ASSUMED_FOR) }
    }

    pub fn catch_up(&mut self, now: Timestamp) {
        self.assumed.expire(now);
        let store = self.pods.clone();
        self.pods.drain(|update| self.assumed.observe(&update.key, &store));
    }
}

impl PodCounts for PodIndex {
    fn labelled(&self, quota: &str) -> usize {
        self.pods.labelled(quota) + self.assumed.iter().filter(|pod| pod.value.as_deref() == Some(quota)).count()
    }

    fn in_namespace(&self, namespace: &str) -> usize {
        self.pods.in_namespace(namespace)
            + self.assumed.iter().filter(|pod| pod.key.namespace() == Some(namespace)).count()
    }
}
