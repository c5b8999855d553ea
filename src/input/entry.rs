//! One object from a file, and where it stood.

use std::{fmt, sync::Arc};

use headroom_model::{DecodeError, Key, Kind, Timestamp, View, kind};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Entry {
    pub origin: Origin,
    pub time: Option<Timestamp>,
    /// Whether a watch event says that the object is gone.
    pub deleted: bool,
    pub kind: &'static Kind,
    /// As written, so a manifest may lack its namespace.
    pub key: Key,
    /// The whole object. An item of a typed list has no `kind` here.
    pub json: String,
}

impl Entry {
    /// An entry that comes from no file.
    pub fn new(kind: &'static Kind, key: Key, object: &Value) -> Self {
        Self { origin: Origin::file("input"), time: None, deleted: false, kind, key, json: object.to_string() }
    }

    /// A manifest may leave its namespace to `kubectl apply -n`.
    pub fn place(&mut self, slo_config: &Key) {
        if self.kind.namespaced && self.key.namespace().is_none() {
            let is_settings = self.kind == kind::CONFIG_MAP && self.key.name() == slo_config.name();
            self.key = if is_settings { slo_config.clone() } else { Key::new("default", self.key.name()) };
        }
    }

    pub fn value(&self) -> Result<Value, InputError> {
        serde_json::from_str(&self.json).map_err(|error| self.undecodable(error.into()))
    }

    pub fn view<V: View>(&self) -> Result<V, InputError> {
        let wire = serde_json::from_str(&self.json).map_err(DecodeError::from);
        wire.and_then(|wire| V::project(&self.key, wire)).map_err(|error| self.undecodable(error))
    }

    pub(super) fn undecodable(&self, error: DecodeError) -> InputError {
        let cause = match &error {
            DecodeError::Json(error) => without_position(error),
            other => other.to_string(),
        };
        self.origin.fault(format_args!("{} {}: {cause}", self.kind, self.key))
    }
}

/// serde_json counts lines from the start of what it was given, which is seldom the start of the file.
pub(super) fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.strip_suffix(&format!(" at line {} column {}", error.line(), error.column())).unwrap_or(&text).into()
}

/// Prints as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    /// From 1; zero stands for the file as a whole.
    pub line: u64,
}

impl Origin {
    pub fn file(name: &str) -> Self {
        Self { file: name.into(), line: 0 }
    }

    pub(super) fn at(&self, line: u64) -> Self {
        Self { file: self.file.clone(), line }
    }

    pub fn fault(&self, cause: impl fmt::Display) -> InputError {
        InputError { origin: self.clone(), cause: cause.to_string() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.line == 0 { f.write_str(&self.file) } else { write!(f, "{}:{}", self.file, self.line) }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct InputError {
    pub origin: Origin,
    pub cause: String,
}
