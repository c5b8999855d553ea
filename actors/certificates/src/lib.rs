//! The webhooks' certificates, and the configurations that trust them.

mod bundle;
mod configuration;
mod files;
mod issue;
mod renewal;
mod resolver;
mod rotator;
mod store;
mod sync;
mod views;

pub use resolver::Resolver;
pub use rotator::rotator;
