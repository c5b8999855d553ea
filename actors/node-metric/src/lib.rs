//! Keeps a NodeMetric for every node.
