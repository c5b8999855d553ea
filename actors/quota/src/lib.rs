//! Accounts for quota trees and shares the cluster among them.

pub mod charge;
pub mod hierarchy;
pub mod ledger;
pub mod pool;
pub mod share;

#[cfg(test)]
mod fixtures;
mod sums;

pub use hierarchy::Hierarchy;
pub use ledger::Ledger;
