//! The parts that all kinds' wire structs share. A wire struct has the fields of an API object that Headroom reads. One
//! that derives both `prost::Message` and `Deserialize` reads either encoding. Tags are those of Kubernetes'
//! `generated.proto`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    DecodeError, Encoding, Identity, Key, Quantity, QuantityError, ResourceVersion, Resources, Timestamp,
    json::{is_default, or_default},
};

pub type FromProtobuf<W> = fn(&[u8]) -> Result<W, prost::DecodeError>;

pub fn from_protobuf<W: prost::Message + Default>(bytes: &[u8]) -> Result<W, prost::DecodeError> {
    W::decode(bytes)
}

pub fn read<W>(
    encoding: Encoding,
    bytes: &[u8],
    from_json: impl Fn(&str) -> serde_json::Result<W>,
    from_protobuf: Option<FromProtobuf<W>>,
) -> Result<W, DecodeError> {
    match (encoding, from_protobuf) {
        (Encoding::Json, _) => Ok(from_json(str::from_utf8(bytes)?)?),
        (Encoding::Protobuf, Some(from_protobuf)) => Ok(from_protobuf(bytes)?),
        (Encoding::Protobuf, None) => Err(DecodeError::Other("this kind is read as JSON only".into())),
    }
}

/// A whole object's wire form.
pub trait Object: Sized {
    fn meta(&self) -> &Meta;

    /// Each type has its own, so that its parser is compiled once, and not in every crate that reads the kind.
    fn from_json(text: &str) -> serde_json::Result<Self>;
}

/// Implements [`Object`] for a struct whose [`Meta`] is at the given path, or else is its `metadata`.
#[macro_export]
macro_rules! wire_object {
    ($name:ty) => {
        $crate::wire_object!($name, metadata);
    };
    ($name:ty, $($field:ident).+) => {
        impl $crate::wire::Object for $name {
            fn meta(&self) -> &$crate::wire::Meta {
                &self.$($field).+
            }

            fn from_json(text: &str) -> serde_json::Result<Self> {
                serde_json::from_str(text)
            }
        }
    };
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    #[prost(string, tag = "6")]
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: String,
    #[prost(message, optional, tag = "8")]
    #[serde(skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<Time>,
    #[prost(message, optional, tag = "9")]
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<Time>,
    #[prost(btree_map = "string, string", tag = "11")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "13")]
    #[serde(deserialize_with = "or_default", skip_serializing_if = "has_no_daemon_set")]
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    #[prost(string, tag = "1")]
    kind: String,
}

/// No other owner matters, so no other is recorded.
fn has_no_daemon_set(owners: &[Owner]) -> bool {
    owners.iter().all(|owner| owner.kind != "DaemonSet")
}

impl Meta {
    pub fn is_owned_by_daemon_set(&self) -> bool {
        !has_no_daemon_set(&self.owner_references)
    }
    pub fn identity(&self) -> Identity {
        Identity {
            key: Key::new(&self.namespace, &self.name),
            uid: self.uid.as_str().into(),
            version: ResourceVersion::parse(&self.resource_version),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// Any object, of which only the metadata is read.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub struct Named {
    #[prost(message, required, tag = "1")]
    pub metadata: Meta,
}

wire_object!(Named);

/// A time in whole seconds: a message in protobuf, RFC 3339 text in JSON. Text that does not parse reads as zero.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

impl Time {
    pub fn parse(text: &str) -> Self {
        Self { seconds: text.parse().map_or(0, Timestamp::as_second) }
    }

    /// Seconds since 1970, in four bytes.
    pub fn compact(self) -> u32 {
        self.seconds.clamp(0, u32::MAX.into()) as u32
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.compact().into()).unwrap_or_default()
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::parse(&text))
    }
}

/// A quantity before it is parsed: a message in protobuf, a string or a number in JSON.
#[derive(Clone, PartialEq, prost::Message)]
pub struct QuantityText {
    #[prost(string, tag = "1")]
    text: String,
}

impl Serialize for QuantityText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for QuantityText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Quantity::deserialize(deserializer).map(|quantity| Self { text: quantity.to_string() })
    }
}

pub type ResourceList = BTreeMap<String, QuantityText>;

pub fn resources(list: &ResourceList) -> Result<Resources, QuantityError> {
    list.iter().map(|(name, quantity)| Ok((name, Resources::amount_of(name, quantity.text.parse()?)))).collect()
}
