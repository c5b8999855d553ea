//! The status of the supervision tree, as served by `/actors` and `/readyz`.

use headroom_model::Timestamp;
use serde::Serialize;

use crate::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Not started: something that it needs is not running.
    Pending,
    Starting,
    /// Started, and retrying something that failed.
    Waiting,
    /// A watcher whose CRD is not installed.
    Missing,
    /// A watcher that RBAC does not let list its kind.
    Forbidden,
    Running,
    /// Dead, and about to be rebuilt.
    Restarting,
    Stopping,
    Stopped,
}

impl State {
    pub(super) const ALL: [Self; 9] = [
        Self::Pending,
        Self::Starting,
        Self::Waiting,
        Self::Missing,
        Self::Forbidden,
        Self::Running,
        Self::Restarting,
        Self::Stopping,
        Self::Stopped,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Starting => "starting",
            Self::Waiting => "waiting",
            Self::Missing => "missing",
            Self::Forbidden => "forbidden",
            Self::Running => "running",
            Self::Restarting => "restarting",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

impl Serialize for State {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActorStatus {
    pub name: String,
    pub stage: Stage,
    pub state: State,
    /// Why it is not running.
    pub reason: Option<String>,
    pub needs: Vec<String>,
    pub restarts: u64,
    pub last_failure: Option<String>,
    pub last_failure_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tree {
    pub leader: bool,
    /// Why the process is not ready; empty when it is.
    pub unready: Vec<String>,
    /// In the order of starting.
    pub actors: Vec<ActorStatus>,
}
