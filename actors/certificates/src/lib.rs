//! The webhooks' certificates, and the configurations that trust them.

mod configuration;
mod files;
mod issue;
mod material;
mod renewal;
mod resolver;
mod rotator;
mod round;
mod vault;
mod views;

pub use resolver::Resolver;
pub use rotator::rotator;
