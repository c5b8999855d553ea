//! The webhooks' certificates, and the configurations that trust them.

mod resolver;

use headroom_model::Options;
use headroom_runtime::Child;
pub use resolver::Resolver;

/// The actor that keeps the certificate in the [`Resolver`], and the webhook configurations trusting it.
pub fn keeper(_options: &Options, _served_paths: Vec<&'static str>) -> Vec<Child> {
    Vec::new()
}
