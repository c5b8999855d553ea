//! Applies ClusterColocationProfiles: for the pod and Reservation webhooks, and as a controller to waiting pods.

pub mod strategic;

mod apply;
mod controller;
mod draft;
mod faults;
mod settle;
#[cfg(test)]
mod tests;

pub use apply::{admit, is_drawn, selects_labels, selects_namespace};
pub use controller::{controller, warning};
pub use draft::{Fields, Json, PatchBuilder};
pub use faults::{ProfileFault, check_types, faults};
