//! A ClusterColocationProfile.
