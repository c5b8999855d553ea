//! The webhooks' certificates.
