//! Keeps a NodeSLO for every node.

/// The controller `nodeslo`.
pub fn controller(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}

/// Raises a Warning for each fault in the settings.
pub fn settings_reporter(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}
