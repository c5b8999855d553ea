//! The webhooks.

mod operator;
mod quota;
mod server;
mod strategic_merge;
