//! Writes charges: one write at a time for each quota, which carries every pod that is waiting.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use headroom_model::{Key, views::quota::Quota};
use headroom_quota::charge::Tab;
use headroom_runtime::{
    Backoff, Handle, Store,
    cluster::{ClusterError, Target, Write},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::claim::{Claim, cannot_charge};
use crate::Refusal;

/// A third of the webhook's timeout, past which `failurePolicy: Ignore` would admit the pod uncharged.
pub const DEADLINE: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_TURN: Duration = Duration::from_millis(500);

type Outcome = Result<(), Refusal>;

struct Waiting {
    claim: Claim,
    reply: oneshot::Sender<Outcome>,
}

#[derive(Clone)]
pub struct Charger {
    handle: Handle,
    quotas: Store<Quota>,
    /// A quota is here while a task writes for it.
    lines: Arc<Mutex<HashMap<Key, mpsc::UnboundedSender<Waiting>>>>,
}

impl Charger {
    pub fn new(handle: &Handle) -> Self {
        Self { handle: handle.clone(), quotas: handle.store(), lines: Arc::default() }
    }

    /// What charging would answer, as far as the watch knows.
    pub fn preview(&self, quota: &Quota, claim: &Claim) -> Outcome {
        if claim.counted_by(quota).is_empty() {
            return Ok(());
        }
        claim.put_on(&mut Tab::of(quota, self.handle.clock.now()), quota)
    }

    pub async fn charge(&self, quota: &Quota, claim: Claim) -> Outcome {
        if claim.counted_by(quota).is_empty() {
            return Ok(());
        }
        let (reply, outcome) = oneshot::channel();
        self.join_line(&quota.key, Waiting { claim, reply });
        match timeout(DEADLINE, outcome).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(cannot_charge(&quota.key, format_args!("no write went through in {DEADLINE:?}; try again"))),
        }
    }

    fn join_line(&self, quota: &Key, waiting: Waiting) {
        let mut lines = self.lines.lock();
        let line = match lines.entry(quota.clone()) {
            // A closed one is left by a task that panicked.
            Entry::Occupied(line) if !line.get().is_closed() => line.into_mut(),
            entry => {
                let (line, arrivals) = mpsc::unbounded_channel();
                // A task of its own, because the review that starts it can be cancelled while others wait.
                tokio::spawn(self.clone().serve(quota.clone(), arrivals));
                entry.insert_entry(line).into_mut()
            }
        };
        line.send(waiting).ok();
    }

    async fn serve(self, quota: Key, mut arrivals: mpsc::UnboundedReceiver<Waiting>) {
        let (mut batch, mut backoff, mut is_stale) = (Vec::new(), Backoff::new(FIRST_RETRY, LONGEST_RETRY), false);
        while self.gather(&quota, &mut arrivals, &mut batch) {
            let began = Instant::now();
            let outcomes = match self.attempt(&quota, &batch, is_stale).await {
                Ok(outcomes) => outcomes,
                Err(error) if matches!(error.code(), None | Some(404 | 409 | 429 | 500..)) => {
                    if !error.is(409) && !is_stale {
                        tracing::warn!(%quota, %error, "cannot charge the quota, and trying again");
                    }
                    is_stale = true;
                    sleep(backoff.next_delay().max(error.retry_after())).await;
                    continue;
                }
                Err(error) => vec![Err(cannot_charge(&quota, error)); batch.len()],
            };
            batch.drain(..).zip(outcomes).for_each(|(waiting, outcome)| drop(waiting.reply.send(outcome)));
            backoff.reset();
            is_stale = false;
            // Writing back to back would starve the other replicas, which need time for a read and a write.
            if !arrivals.is_empty() {
                sleep(LONGEST_TURN.min(began.elapsed() * 2)).await;
            }
        }
    }

    /// Adds the newcomers and drops those who gave up. Where that leaves nobody, it closes the line.
    fn gather(&self, quota: &Key, arrivals: &mut mpsc::UnboundedReceiver<Waiting>, batch: &mut Vec<Waiting>) -> bool {
        let mut lines = self.lines.lock();
        batch.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        batch.retain(|waiting| !waiting.reply.is_closed());
        if batch.is_empty() {
            lines.remove(quota);
        }
        !batch.is_empty()
    }

    /// Every answer rests on the quota as it really is: the write names its version, or else it was just read.
    async fn attempt(&self, key: &Key, batch: &[Waiting], mut read: bool) -> Result<Vec<Outcome>, ClusterError> {
        loop {
            let exists = !read || self.quotas.refresh(&*self.handle.cluster, key).await?;
            let outcomes = match self.quotas.stored(key.as_str()).filter(|_| exists) {
                None => vec![Err(cannot_charge(key, "it does not exist")); batch.len()],
                Some(stored) => {
                    let mut tab = Tab::of(&stored.view, self.handle.clock.now());
                    let outcomes: Vec<_> = batch.iter().map(|each| each.claim.put_on(&mut tab, &stored.view)).collect();
                    if outcomes.iter().any(Result::is_ok) {
                        let version = stored.version.to_string();
                        let patch = json!({"metadata": {"resourceVersion": version, "annotations": tab.annotations()}});
                        let reply = self.handle.send(&Target::of::<Quota>(key.clone()), Write::Patch(patch)).await?;
                        self.quotas.absorb(&reply);
                        return Ok(outcomes);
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
