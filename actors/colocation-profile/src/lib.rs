//! Applies ClusterColocationProfiles to pods.
