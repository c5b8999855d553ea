//! Accounts for quota trees and shares the cluster among them.

pub mod charge;
pub mod hierarchy;

#[cfg(test)]
mod fixtures;

pub use hierarchy::Hierarchy;
