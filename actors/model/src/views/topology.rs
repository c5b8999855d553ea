//! A node's NUMA zones.
