//! The webhooks.

mod quota;
mod strategic_merge;
