//! The `headroom` program: flags, the registry, the HTTP endpoints and the commands.

pub mod commands;
pub mod connect;
pub mod flags;
pub mod input;
pub mod logging;
pub mod operator;
pub mod registry;
pub mod replay;
pub mod shadow;

mod compat;
mod difference;
mod endpoints;
