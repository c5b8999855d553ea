//! Accounts for quota trees and shares the cluster among them.
//!
//! [`Hierarchy`] says how quotas nest and whose a pod is, and [`Ledger`] works out their figures. Neither needs a
//! runtime. [`controller`] publishes the figures, and [`profile_controller`] makes root quotas from groups of nodes.

pub mod charge;
pub mod hierarchy;
pub mod ledger;
pub mod pool;
pub mod profile;
pub mod rules;
pub mod share;
pub mod sums;

#[cfg(test)]
mod fixtures;
mod patch;
mod status;

pub use hierarchy::Hierarchy;
pub use ledger::Ledger;
pub use profile::profile_controller;
pub use status::{QuotaFigures, controller};
