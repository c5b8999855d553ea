//! Lends each node's unused CPU and memory, and publishes its ratios and devices.

/// The controller `noderesource`.
pub fn controller(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}

pub fn plugin_names() -> Vec<&'static str> {
    vec!["BatchResource"]
}
