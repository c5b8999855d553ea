//! Settings, NodeMetrics and NodeSLOs.

mod check;
mod codes;
mod controllers;
mod docs;
