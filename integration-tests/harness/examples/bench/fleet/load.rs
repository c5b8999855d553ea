//! What happens to a running fleet.

use headroom_harness::objects::With;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Fleet, Reading};

/// How many short-lived pods exist at once.
const SHORT_LIVED: usize = 5;

/// Each holds the whole object.
pub enum Change {
    Added(Value),
    Status(Value),
    Deleted(Value),
}

#[derive(Clone, Copy)]
pub enum Stream {
    Reports,
    Pods,
    Heartbeats,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Reports, Self::Pods, Self::Heartbeats];

    /// Under steady load.
    pub fn per_second(self) -> usize {
        match self {
            Self::Reports => 50,
            Self::Pods | Self::Heartbeats => 10,
        }
    }
}

impl Fleet {
    /// A stream's change with this number. The pods' must be made in order, and have ever-new names.
    pub fn change(&self, stream: Stream, number: usize, now: Timestamp) -> Change {
        let node = self.busy[number % self.busy.len()];
        let pod = self.pods() + number / 3;
        match (stream, number % 3) {
            (Stream::Reports, _) => Change::Status(self.report(node, Reading::Noisy(number), now)),
            (Stream::Heartbeats, _) => Change::Status(self.node(node, now)),
            (Stream::Pods, 0) => Change::Added(self.pod(pod).with(json!({"status": null}))),
            (Stream::Pods, 1) => Change::Status(self.pod(pod)),
            (Stream::Pods, _) if number / 3 >= SHORT_LIVED => Change::Deleted(self.pod(pod - SHORT_LIVED)),
            (Stream::Pods, _) => Change::Status(self.pod(pod).with(json!({"status": {"message": "warming up"}}))),
        }
    }
}
