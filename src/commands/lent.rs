//! What a node lends, as four numbers.

use std::iter::Sum;

use headroom_model::{Bytes, Compute, MilliCpu, Resources};
use headroom_node_resource::desired::LENT;
use serde::Serialize;

use super::words::{cores, gibibytes};

/// Batch CPU, batch memory, mid CPU and mid memory, in millicores and bytes: the order of [`LENT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "ByClass")]
pub struct Lent(pub [i64; 4]);

#[derive(Serialize)]
struct ByClass {
    batch: Compute,
    mid: Compute,
}

impl From<Lent> for ByClass {
    fn from(lent: Lent) -> Self {
        Self { batch: lent.batch(), mid: lent.mid() }
    }
}

impl Lent {
    pub fn batch(self) -> Compute {
        Compute { cpu: MilliCpu(self.0[0]), memory: Bytes(self.0[1]) }
    }

    pub fn mid(self) -> Compute {
        Compute { cpu: MilliCpu(self.0[2]), memory: Bytes(self.0[3]) }
    }
    /// `None` if the node offers none of them.
    pub fn of(allocatable: &Resources) -> Option<Self> {
        let amounts = LENT.map(|name| allocatable.get(name));
        amounts.iter().any(Option::is_some).then(|| Self(amounts.map(Option::unwrap_or_default)))
    }

    pub fn words(self) -> [String; 4] {
        [cores(self.0[0]), gibibytes(self.0[1]), cores(self.0[2]), gibibytes(self.0[3])]
    }

    pub fn combine(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])))
    }
}

impl Sum for Lent {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, lent| sum.combine(lent, i64::saturating_add))
    }
}
