//! The webhooks' certificates, and the configurations that trust them.
