//! The admission webhooks. Every replica serves them, leader or not, from the watchers' stores.
//!
//! ```text
//! server ─► review ─► route ─► pod | quota | settings | node_status | profiles ─► verdict
//! ```

pub mod quota;
pub mod settings;

mod actor;
mod node_status;
mod pod;
mod preview;
mod profiles;
mod reporters;
mod review;
mod route;
mod server;
mod steps;
#[cfg(test)]
mod testing;
mod verdict;
mod webhooks;

pub use actor::{NAME, server};
pub use headroom_patch::{Json, PatchBuilder};
pub use preview::Preview;
pub use review::{Operation, Request, Review};
pub use route::{Hook, ROUTES, Route, served_paths};
pub use server::{Handler, Listening, listen, listen_addresses};
pub use verdict::{Admitted, Quoted, Refusal, Verdict};
