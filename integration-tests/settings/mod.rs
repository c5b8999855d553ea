//! Settings, NodeMetrics and NodeSLOs.
