//! What a decision wants stored, how far that is from what is stored, and the patch between the two.

mod node;
mod zones;

use headroom_model::{Bytes, Compute, MilliCpu, Resources, View, names};
use headroom_runtime::Change;
use serde::Serialize;

pub use headroom_model::names::LENT;

pub use self::{
    node::{NodeTarget, ORIGIN_ANNOTATION},
    zones::ZonesTarget,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Gap {
    None,
    /// Under `resourceDiffThreshold`: written only once `updateTimeThresholdSeconds` have passed.
    Minor,
    Major,
}

impl Gap {
    fn between(stored: Option<i64>, wanted: Option<i64>, threshold: f64) -> Self {
        match (stored, wanted) {
            _ if stored == wanted => Self::None,
            (Some(stored), Some(wanted)) if stored.abs_diff(wanted) as f64 <= stored as f64 * threshold => Self::Minor,
            _ => Self::Major,
        }
    }

    fn widest(gaps: impl IntoIterator<Item = Self>) -> Self {
        gaps.into_iter().max().unwrap_or(Self::None)
    }
}

pub trait Target: Send + Sync + 'static {
    type View: View;

    fn gap(&self, stored: &Self::View) -> Gap;

    /// Whether writing it would take away all that `stored` lends, which can evict pods.
    fn withdraws_from(&self, stored: &Self::View) -> bool;

    /// Closes every gap, minor ones too.
    fn change(&self, stored: &Self::View) -> Change;
}

pub fn batch_amounts(resources: &Resources) -> Compute {
    Compute { cpu: MilliCpu(resources.amount(names::BATCH_CPU)), memory: Bytes(resources.amount(names::BATCH_MEMORY)) }
}

fn batch_pairs(amounts: Compute) -> [(&'static str, i64); 2] {
    [(names::BATCH_CPU, amounts.cpu.0), (names::BATCH_MEMORY, amounts.memory.0)]
}
