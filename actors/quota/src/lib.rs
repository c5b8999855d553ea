//! Accounts for quota trees and shares the cluster among them.

pub mod charge;
pub mod hierarchy;
pub mod ledger;
pub mod pool;
pub mod rules;
pub mod share;

#[cfg(test)]
mod fixtures;
mod sums;

pub use hierarchy::Hierarchy;
pub use ledger::Ledger;

/// The controller `elasticquota`.
pub fn controller(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}

/// The controller `quotaprofile`.
pub fn profile_controller(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}
