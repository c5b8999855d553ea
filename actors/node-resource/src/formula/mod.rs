//! The lending formulas. Each is written once for CPU and memory, and returns its terms.

mod batch;
mod load;
mod mid;
#[cfg(test)]
mod tests;

use headroom_model::{
    Bytes, Compute, MilliCpu, Unit,
    settings::{Colocation, Lending},
};
use serde::Serialize;

pub use self::{
    batch::{BatchTerms, Room},
    load::{Basis, Holder, Load},
    mid::{MidBase, MidTerms, StaticTerms, UsageTerms},
};

/// CPU or memory.
pub trait Side: Unit {
    /// Whether a pod with cores of its own holds its whole request, whatever it uses.
    const EXCLUSIVE: bool;
    /// In how many parts a unit is counted while it is shared among NUMA zones.
    const PARTS: i128;

    fn of(compute: Compute) -> Self;
    fn lending(colocation: &Colocation) -> Lending;
}

impl Side for MilliCpu {
    const EXCLUSIVE: bool = true;
    const PARTS: i128 = 1;

    fn of(compute: Compute) -> Self {
        compute.cpu
    }

    fn lending(colocation: &Colocation) -> Lending {
        colocation.cpu
    }
}

impl Side for Bytes {
    const EXCLUSIVE: bool = false;
    const PARTS: i128 = 1000;

    fn of(compute: Compute) -> Self {
        compute.memory
    }

    fn lending(colocation: &Colocation) -> Lending {
        colocation.memory
    }
}

/// One thing for CPU and its like for memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Both<C, M> {
    pub cpu: C,
    pub memory: M,
}
