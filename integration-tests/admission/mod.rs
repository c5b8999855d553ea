//! The webhooks.

#[cfg(test)]
mod operator;
mod quota;
#[cfg(test)]
mod server;
#[cfg(test)]
mod strategic_merge;
