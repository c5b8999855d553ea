//! Starts the actors in order, restarts the dead with their dependants, and stops them in reverse.
//!
//! `actix::Supervisor` is no use for this: it catches no panic, reuses the old state, and has no order or limit.

mod actor;
mod child;
mod child_handle;
mod child_state;
mod owned;
mod status;

use std::time::Duration;

use actix::prelude::*;
use futures::{FutureExt, channel::oneshot, future::Shared};

use self::{
    actor::{Describe, Notice, SendSignal, SupervisorActor},
    child::Signal,
};
pub use self::{
    child::{BoxError, Child, Stage, Supervised},
    child_handle::ChildHandle,
    owned::{Owned, Rebase},
    status::{ActorStatus, State, Tree},
};
use crate::{Handle, RateLimit, Watch, watcher, writer};

/// A supervisor that takes longer to answer shares its thread with an actor that is stuck.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub enum SupervisionError {
    #[error("{actor} keeps failing: {cause}")]
    TooManyRestarts { actor: String, cause: String },
    #[error("the supervisor died")]
    Died,
    #[error("the supervisor does not answer")]
    Stuck,
    #[error("{0}")]
    InvalidRegistry(String),
}

/// Appends `child` after its publishers, unless one of its name is there already.
fn register(mut child: Child, children: &mut Vec<Child>) {
    child.publishers.drain(..).for_each(|publisher| register(publisher, children));
    if children.iter().all(|other| other.name != child.name) {
        children.push(child);
    }
}

/// The running supervisor actor. Every child can reach it as `handle.supervisor()`.
#[derive(Clone)]
pub struct Supervisor {
    address: Addr<SupervisorActor>,
    ended: Shared<oneshot::Receiver<Result<(), SupervisionError>>>,
}

impl Supervisor {
    /// Starts `children`, a watcher for each view that they name, and the writer. It needs an actix system.
    ///
    /// `namespace` confines the watchers of namespaced kinds. Without a `rate_limit`, writes are not rate-limited.
    pub fn start(
        handle: &Handle,
        given: Vec<Child>,
        namespace: Option<&str>,
        rate_limit: Option<RateLimit>,
    ) -> Result<Self, SupervisionError> {
        let watches =
            Watch::distinct(given.iter().flat_map(Child::watches)).map_err(SupervisionError::InvalidRegistry)?;
        let mut children = Vec::new();
        given.into_iter().for_each(|child| register(child, &mut children));
        children.extend(watches.into_iter().map(|watch| watcher::child(watch, namespace)));
        children.push(writer::child(rate_limit));
        children.sort_by_key(|child| child.stage);

        let (end, ended) = oneshot::channel();
        let address = SupervisorActor::new(handle.clone(), children, end).start();
        let supervisor = Self { address, ended: ended.shared() };
        handle.supervisor.get_or_init(|| supervisor.clone());
        Ok(supervisor)
    }

    /// Fails if the thread of the watchers, reconcilers and writer is stuck.
    pub async fn tree(&self) -> Result<Tree, SupervisionError> {
        let answer = tokio::time::timeout(ANSWER_DEADLINE, self.address.send(Describe)).await;
        answer.map_err(|_| SupervisionError::Stuck)?.map_err(|_| SupervisionError::Died)
    }

    /// Runs `work` inside the named actor. Returns false if that is not running.
    pub async fn run_in(&self, actor: &str, work: impl FnOnce() + Send + 'static) -> bool {
        let tell = SendSignal { actor: actor.into(), signal: Signal::Run(Box::new(work)) };
        self.address.send(tell).await.unwrap_or(false)
    }

    /// Begins to stop every child, last first.
    pub fn stop(&self) {
        self.address.do_send(Notice::Shutdown);
    }

    /// Waits until every child has stopped: on request, or because one kept failing.
    pub async fn ended(&self) -> Result<(), SupervisionError> {
        self.ended.clone().await.unwrap_or(Err(SupervisionError::Died))
    }
}
