//! Settings, NodeMetrics and NodeSLOs.

mod docs;
