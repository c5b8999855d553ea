//! Applies ClusterColocationProfiles to pods.

/// The controller `colocationprofile`, if its gate is on.
pub fn controller(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}
