//! The admission webhooks.

/// The webhook server, and whatever it alone needs.
pub fn server(_options: &headroom_model::Options) -> Vec<headroom_runtime::Child> {
    Vec::new()
}

/// The paths that these gates serve.
pub fn served_paths(_gates: &headroom_model::gates::Gates) -> Vec<&'static str> {
    Vec::new()
}
