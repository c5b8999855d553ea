//! Settings, NodeMetrics and NodeSLOs.
#![cfg(test)]

mod check;
mod controllers;
mod docs;
