//! Keeps a NodeMetric for every node.

/// The controller `nodemetric`.
pub fn controller(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}
