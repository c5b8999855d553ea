//! The webhooks.

mod quota;
mod server;
mod strategic_merge;
