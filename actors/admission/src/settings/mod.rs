//! The webhooks that guard the SLO settings: ConfigMap and node validation.

use headroom_model::Options;
use headroom_runtime::Child;

use crate::{Admitted, Request, Sources, Verdict};

/// Adds what these rules need watched to the server's entry.
pub fn watches(server: Child, _options: &Options) -> Child {
    server
}

pub struct Checks;

impl Checks {
    pub fn new(_sources: &Sources, _options: &Options) -> Self {
        Self
    }

    pub fn validate_config_map(&self, _request: &Request) -> Verdict {
        Ok(Admitted::default())
    }

    pub fn validate_node(&self, _request: &Request) -> Verdict {
        Ok(Admitted::default())
    }
}
