//! Settings, NodeMetrics and NodeSLOs.

mod controllers;
mod docs;
