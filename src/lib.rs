//! The `headroom` program: the command line, and the wiring of the operator.

pub mod cli;
pub mod connect;
pub mod flags;
pub mod logging;
pub mod operator;
pub mod registry;
pub mod shadow;

mod commands;
mod compat;
mod difference;
mod endpoints;
