//! The webhooks' certificates, and the configurations that trust them.

mod configuration;
mod files;
mod issue;
mod keeper;
mod material;
mod renewal;
mod resolver;
mod round;
mod vault;
mod views;

pub use keeper::keeper;
pub use resolver::Resolver;
