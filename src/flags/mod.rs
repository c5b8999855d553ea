//! koord-manager's flags and environment, and Headroom's few additions.

mod go;
mod inert;
mod operator;
mod quota_gate;
mod shared;

use headroom_model::Options;

pub use self::{
    go::Listen,
    operator::{OperatorFlags, loopback},
    shared::{ClusterFlags, LogFlags, LogFormat, NAMESPACE},
};
use self::{inert::InertFlags, shared::DecisionFlags};

#[derive(Debug, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    decisions: DecisionFlags,
    #[command(flatten)]
    pub operator: OperatorFlags,
    #[command(flatten)]
    inert: InertFlags,
}

impl Flags {
    pub fn options(&self) -> Options {
        self.decisions.options(&self.operator)
    }
}
