//! Leader election. Only the writer depends on the result, and losing the Lease does not end the process.

mod candidate;
mod leadership;

use std::time::Duration;

use actix::prelude::*;
use headroom_model::{Key, ResourceVersion, kind};
use tokio::time::{Instant, timeout};

use self::candidate::{Candidate, LeaseState, holder};
pub use self::leadership::Leadership;
use crate::{
    Backoff, Child, ChildHandle, Event, Handle, Stage, Supervised, Wake,
    cluster::{ClusterError, Scope, Watched},
    wake_timer::WakeTimer,
};

const RELEASE_DEADLINE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub struct LeaseTiming {
    /// How long the others wait after a renewal before they take over.
    pub duration: Duration,
    /// How long after a renewal began the leader still starts writes.
    pub renew_deadline: Duration,
    pub retry: Duration,
}

/// The same as koord-manager's.
impl Default for LeaseTiming {
    fn default() -> Self {
        Self {
            duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry: Duration::from_secs(2),
        }
    }
}

/// It has a client of its own, so that no backlog of ours can cost us the Lease.
pub fn election(lease: Key, identity: String, timing: LeaseTiming) -> Child {
    Child::new("election", Stage::Election, move |handle, child_handle, _| {
        let handle = handle.with_own_client();

        Ok(Election {
            candidate: Some(Candidate::new(handle.clone(), lease.clone(), identity.clone(), timing)),
            handle,
            child_handle,
            lease: lease.clone(),
            identity: identity.clone(),
            timing,
            wake_timer: WakeTimer::default(),
            next: Next::Wait,
            led: false,
            version: None,
            rewatch: Backoff::new(timing.retry / 4, timing.duration),
        })
    })
}

/// What to do once the attempt under way has ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    Wait,
    TryAgain,
    Release,
}

struct Election {
    handle: Handle,
    child_handle: ChildHandle,
    lease: Key,
    identity: String,
    timing: LeaseTiming,
    /// `None` while an attempt is under way.
    candidate: Option<Candidate>,
    wake_timer: WakeTimer,
    next: Next,
    led: bool,
    /// Where a new watch begins.
    version: Option<ResourceVersion>,
    rewatch: Backoff,
}

impl Election {
    fn act(&mut self, next: Next, ctx: &mut Context<Self>) {
        self.next = self.next.max(next);
        let Some(mut candidate) = self.candidate.take_if(|_| self.next != Next::Wait) else { return };
        if self.next == Next::Release {
            let releasing = async move { candidate.release().await };
            ctx.spawn(releasing.into_actor(self).map(|released, _, ctx| {
                released.unwrap_or_else(|error| tracing::warn!(%error, "the Lease was not released, and will expire"));
                ctx.stop();
            }));
            return;
        }
        self.next = Next::Wait;
        // Half the deadline, so that one hung request leaves time for another try.
        let (begun, attempt_timeout) = (Instant::now(), self.timing.renew_deadline / 2);
        let supervisor = self.handle.supervisor().cloned();
        let lease_state = async move {
            // A replica whose reconcilers are stuck must let the Lease expire, so that another takes over.
            let stuck = match supervisor {
                Some(supervisor) => timeout(attempt_timeout, supervisor.tree()).await.is_err(),
                None => false,
            };
            let lease_state = match stuck {
                true => Err("this replica's reconcilers do not answer"),
                false => {
                    timeout(attempt_timeout, candidate.acquire_or_renew()).await.map_err(|_| "the request timed out")
                }
            };
            (lease_state.unwrap_or_else(|cause| Err(ClusterError::Other(cause.into()))), candidate)
        };
        ctx.spawn(lease_state.into_actor(self).map(move |(lease_state, candidate), election, ctx| {
            election.version = candidate.version();
            election.candidate = Some(candidate);
            let delay = election.on_attempt(lease_state, begun);
            election.wake_timer.set(Some(Instant::now() + delay), ctx);
            election.act(Next::Wait, ctx);
        }));
    }

    /// Returns the delay before the next attempt.
    fn on_attempt(&mut self, lease_state: Result<LeaseState, ClusterError>, begun: Instant) -> Duration {
        let _handling = self.child_handle.handling();
        let (leadership, mut delay) = (&self.handle.leadership, self.timing.retry);
        match lease_state {
            Ok(LeaseState::Leading) if self.next == Next::Release => {}
            Ok(LeaseState::Leading) => leadership.extend(begun + self.timing.renew_deadline),
            Ok(LeaseState::Following(left)) => {
                leadership.resign();
                delay = delay.min(left);
            }
            Err(error) if error.is(409) => tracing::debug!("another replica updated the Lease first"),
            Err(error) => tracing::warn!(lease = %self.lease, %error, "cannot take or renew the Lease"),
        }
        match (std::mem::replace(&mut self.led, leadership.is_leader()), self.led) {
            (false, true) => {
                let message = format!("{} became leader", self.identity);
                self.handle.report(
                    Event::normal(kind::LEASE, &self.lease, &self.identity, "LeaderElection", message).without_dedup(),
                );
            }
            (true, false) => tracing::warn!("lost leadership; no writes until the Lease is acquired again"),
            _ => {}
        }
        delay
    }

    /// Never from version 0, which some servers take for a streaming list and end at once with an error.
    fn watch(&mut self, ctx: &mut Context<Self>) {
        let Some(version) = self.version.take() else {
            ctx.run_later(self.timing.retry / 4, Self::watch);
            return;
        };
        ctx.add_stream(self.handle.cluster.watch(&Scope::json(kind::LEASE).only(&self.lease), version));
    }
}

impl Actor for Election {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.child_handle.ready();
        self.watch(ctx);
        self.act(Next::TryAgain, ctx);
    }
}

impl Supervised for Election {
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        self.handle.leadership.resign();
        ctx.run_later(RELEASE_DEADLINE, |_, ctx| ctx.stop());
        self.act(Next::Release, ctx);
    }
}

impl Handler<Wake> for Election {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.act(Next::TryAgain, ctx);
    }
}

/// A watch event only triggers an early attempt. Each attempt reads or writes the Lease itself.
impl StreamHandler<Result<Watched, ClusterError>> for Election {
    fn handle(&mut self, event: Result<Watched, ClusterError>, ctx: &mut Context<Self>) {
        if event.is_ok() {
            self.rewatch.reset();
        }
        let is_urgent = match event {
            Ok(Watched::Applied(lease)) => lease.parse().is_ok_and(|lease| {
                let holder = holder(&lease);
                holder.is_empty() || (self.led && holder != self.identity)
            }),
            // A standby waits as usual after a deletion, since the old leader may still be writing.
            Ok(Watched::Deleted(_)) => self.led,
            Ok(Watched::Bookmark(_)) | Err(_) => false,
        };
        if is_urgent {
            self.act(Next::TryAgain, ctx);
        }
    }

    fn finished(&mut self, ctx: &mut Context<Self>) {
        ctx.run_later(self.rewatch.next_delay(), Self::watch);
    }
}
