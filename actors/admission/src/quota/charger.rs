//! Charges admitted pods' requests to their ElasticQuota, in its annotations. Each quota has one write in flight at a
//! time, which batches all the pods that are waiting.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use headroom_model::{
    Key,
    views::{Pod, quota::Quota},
};
use headroom_quota::charge::{self, PendingCharges};
use headroom_runtime::{Backoff, Handle, Store, cluster::ClusterError};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::claim::{Claim, cannot_charge};
use crate::Refusal;

const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(100);
const MAX_PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(500);

/// Dropping the charge of a pod that is stored after all would overspend the quota. So this is longer than another
/// webhook can delay the pod under Kubernetes' default timeout of ten seconds.
const POD_IN_FLIGHT: Duration = Duration::from_secs(12);

type Outcome = Result<(), Refusal>;

struct ChargeRequest {
    claim: Claim,
    reply: oneshot::Sender<Outcome>,
}

#[derive(Clone)]
pub struct Charger {
    handle: Handle,
    quotas: Store<Quota>,
    /// A quota is here while a task writes for it.
    queues: Arc<Mutex<HashMap<Key, mpsc::UnboundedSender<ChargeRequest>>>>,
}

impl Charger {
    pub fn new(handle: &Handle) -> Self {
        Self { handle: handle.clone(), quotas: handle.store(), queues: Arc::default() }
    }

    /// A dry run of [`Self::charge`], against the cached quota.
    pub fn preview(&self, quota: &Quota, claim: &Claim) -> Outcome {
        if claim.counted_by(quota).is_empty() {
            return Ok(());
        }
        claim.add_to(&mut PendingCharges::of(quota, self.handle.clock.now()), quota)
    }

    pub async fn charge(&self, quota: &Quota, mut claim: Claim, deadline: Instant) -> Outcome {
        if claim.counted_by(quota).is_empty() {
            return Ok(());
        }
        let outcome = self.submit(&quota.key, claim.clone(), deadline).await;
        if outcome.is_err() {
            claim.failed = self.failed_charges(&quota.key, &claim, deadline).await;
        }
        if claim.failed.is_empty() { outcome } else { self.submit(&quota.key, claim, deadline).await }
    }

    async fn submit(&self, quota: &Key, claim: Claim, deadline: Instant) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        self.enqueue(quota, ChargeRequest { claim, reply });
        let outcome = timeout_at(deadline, outcome).await.ok().and_then(Result::ok);
        outcome.unwrap_or_else(|| {
            Err(cannot_charge(quota, "no write went through within the webhook's timeout; try again"))
        })
    }

    /// The names of the charges whose pods were admitted but never stored. It checks only if the claim could then fit.
    async fn failed_charges(&self, key: &Key, claim: &Claim, deadline: Instant) -> Vec<String> {
        let (quota, pods) = (self.quotas.get(key.as_str()), self.handle.store::<Pod>());
        let Some(quota) = quota else { return Vec::new() };
        let writes =
            quota.charges.pods.iter().filter_map(|(name, it)| Some((name, charge::assumption(name, it.expires)?)));
        let unsettled: Vec<_> = writes.filter(|(_, write)| !write.is_settled_by(&pods)).collect();
        let mut best_case = PendingCharges::without(&quota, self.handle.clock.now(), |name| {
            unsettled.iter().any(|(it, _)| *it == name)
        });
        if claim.add_to(&mut best_case, &quota).is_err() {
            return Vec::new();
        }
        let has_failed =
            join_all(unsettled.iter().map(|(_, write)| write.has_failed::<Pod>(&self.handle, POD_IN_FLIGHT, deadline)))
                .await;
        unsettled
            .iter()
            .zip(has_failed)
            .filter(|(_, has_failed)| *has_failed)
            .map(|((name, _), _)| name.to_string())
            .collect()
    }

    fn enqueue(&self, quota: &Key, waiting: ChargeRequest) {
        let mut queues = self.queues.lock();
        let queue = match queues.entry(quota.clone()) {
            // A closed queue means that its task panicked, so it is replaced.
            Entry::Occupied(queue) if !queue.get().is_closed() => queue.into_mut(),
            entry => {
                let (queue, receiver) = mpsc::unbounded_channel();
                // A task of its own, because the review that starts it can be cancelled while others wait.
                tokio::spawn(self.clone().serve(quota.clone(), receiver));
                entry.insert_entry(queue).into_mut()
            }
        };
        queue.send(waiting).ok();
    }

    async fn serve(self, quota: Key, mut receiver: mpsc::UnboundedReceiver<ChargeRequest>) {
        let (mut batch, mut backoff, mut is_stale) = (Vec::new(), Backoff::new(FIRST_RETRY, LONGEST_RETRY), false);
        while self.fill_batch(&quota, &mut receiver, &mut batch) {
            let began = Instant::now();
            let outcomes = match self.attempt(&quota, &batch, is_stale).await {
                Ok(outcomes) => outcomes,
                Err(error) if matches!(error.code(), None | Some(404 | 409 | 429 | 500..)) => {
                    if !error.is(409) && !is_stale {
                        tracing::warn!(%quota, %error, "cannot charge the quota; retrying");
                    }
                    // A conflict has read the quota again already.
                    is_stale = !error.is(409);
                    sleep(backoff.next_delay().max(error.retry_after())).await;
                    continue;
                }
                Err(error) => vec![Err(cannot_charge(&quota, error)); batch.len()],
            };
            batch.drain(..).zip(outcomes).for_each(|(waiting, outcome)| drop(waiting.reply.send(outcome)));
            backoff.reset();
            is_stale = false;
            // Writing back to back would starve the other replicas, which need time for a read and a write.
            if !receiver.is_empty() {
                sleep(MAX_PAUSE_BETWEEN_WRITES.min(began.elapsed() * 2)).await;
            }
        }
    }

    /// Adds new requests to the batch and drops the cancelled ones. If none is left, it removes the queue.
    fn fill_batch(
        &self,
        quota: &Key,
        receiver: &mut mpsc::UnboundedReceiver<ChargeRequest>,
        batch: &mut Vec<ChargeRequest>,
    ) -> bool {
        let mut queues = self.queues.lock();
        batch.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
        batch.retain(|waiting| !waiting.reply.is_closed());
        if batch.is_empty() {
            queues.remove(quota);
        }
        !batch.is_empty()
    }

    /// Never answers from a stale cache: a charge is conditional on the resource version, and a refusal follows a live
    /// read. With `read`, it starts with that read.
    async fn attempt(&self, key: &Key, batch: &[ChargeRequest], mut read: bool) -> Result<Vec<Outcome>, ClusterError> {
        loop {
            let exists = !read || self.handle.refresh(&self.quotas, key).await?.is_some();
            let outcomes = match self.quotas.stored(key.as_str()).filter(|_| exists) {
                None => vec![Err(cannot_charge(key, "it does not exist")); batch.len()],
                Some(stored) => {
                    let has_failed = |name: &str| batch.iter().flat_map(|each| &each.claim.failed).any(|it| it == name);
                    let mut charges = PendingCharges::without(&stored.view, self.handle.clock.now(), has_failed);
                    let outcomes: Vec<_> =
                        batch.iter().map(|each| each.claim.add_to(&mut charges, &stored.view)).collect();
                    if outcomes.iter().any(Result::is_ok) {
                        let patch = json!({"metadata": {"annotations": charges.annotations()}});
                        let written = self.handle.write_if_unchanged(key, Some(&stored), patch).await?;
                        return written
                            .map(|_| outcomes)
                            .ok_or_else(|| ClusterError::refused(409, "the quota has changed"));
                    }
                    outcomes
                }
            };
            if std::mem::replace(&mut read, true) {
                return Ok(outcomes);
            }
        }
    }
}
