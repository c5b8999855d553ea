//! Settings, NodeMetrics and NodeSLOs.

mod check;
mod controllers;
mod docs;
