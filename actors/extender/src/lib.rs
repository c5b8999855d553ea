//! A kube-scheduler extender: koord-scheduler's load-aware placement for the stock scheduler.
//!
//! ```text
//! kube-scheduler ─► server ─► extender ─► cache ─► plugins ◄─ stores
//! ```

mod actor;
mod cache;
mod config;
mod extender;
mod health;
mod needs;
mod node_set;
mod plugins;
mod protocol;
mod requeue;
mod sample;
mod server;
#[cfg(test)]
mod tests;

pub use actor::{NAME, extender};
pub use config::scheduler_config;
pub use health::{check_health, probe};
pub use plugins::{NodeFilter, Plugins, Unfit, watches};
