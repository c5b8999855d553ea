//! The Secret and the two webhook configurations.

use std::collections::BTreeMap;

use base64::prelude::*;
use headroom_model::{DecodeError, Key, Kind, View, json::or_default, kind, wire::Meta, wire_object};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bundle::CertBundle;

#[derive(Debug, PartialEq)]
pub struct Secret(pub CertBundle);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretWire {
    metadata: Meta,
    #[serde(deserialize_with = "or_default", skip_serializing)]
    data: BTreeMap<String, String>,
}

wire_object!(SecretWire);

impl View for Secret {
    const KIND: &'static Kind = kind::SECRET;
    type Wire = SecretWire;

    fn project(_: &Key, wire: SecretWire) -> Result<Self, DecodeError> {
        let certs = CertBundle::read(|name| BASE64_STANDARD.decode(wire.data.get(name).map_or("", String::as_str)));
        certs.map(Self).map_err(|error| DecodeError::Other(error.to_string()))
    }
}

pub type Mutating = Configuration<true>;
pub type Validating = Configuration<false>;

#[derive(Debug, Default, PartialEq)]
pub struct Configuration<const MUTATING: bool> {
    /// Whole, with the fields that we do not know.
    pub webhooks: Vec<Value>,
    pub template: String,
    /// Whether cert-manager's injector owns the bundle.
    pub injected: bool,
    /// Whether an installer owns the entries, so that only their bundles are ours to write.
    pub bundle_only: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigurationWire {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    webhooks: Vec<Value>,
}

wire_object!(ConfigurationWire);

impl<const MUTATING: bool> View for Configuration<MUTATING> {
    const KIND: &'static Kind = if MUTATING { kind::MUTATING_WEBHOOKS } else { kind::VALIDATING_WEBHOOKS };
    type Wire = ConfigurationWire;

    fn project(_: &Key, ConfigurationWire { metadata, webhooks }: Self::Wire) -> Result<Self, DecodeError> {
        Ok(Self {
            webhooks,
            template: metadata.annotation("template").unwrap_or_default().into(),
            injected: metadata.annotations.keys().any(|key| key.starts_with("cert-manager.io/inject-ca-from")),
            bundle_only: metadata.annotation("headroom/ca-bundle-only") == Some("true"),
        })
    }
}
