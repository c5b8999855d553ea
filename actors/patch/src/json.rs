//! A JSON tree that is parsed one level at a time, on access. Unlike `serde_json::Value`, it takes any nesting, keeps
//! numbers as they were written, and needs little memory for a large pod: 4 MiB instead of 62 for 5,000 env vars.

use std::{cell::OnceCell, collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

pub type Fields<'a> = BTreeMap<String, Json<'a>>;

#[derive(Clone, Debug)]
pub struct Json<'a>(Form<'a>);

#[derive(Clone, Debug)]
enum Form<'a> {
    /// The original text, and its first level once that has been accessed.
    Unread(&'a RawValue, OnceCell<Box<Json<'a>>>),
    /// Null, a boolean, a number or a string.
    Scalar(Value),
    Object(Fields<'a>),
    List(Vec<Json<'a>>),
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self(Form::Scalar(Value::Null));

    /// Parses one level, and leaves the values in it as text.
    pub(crate) fn parse(text: &'a str) -> serde_json::Result<Self> {
        match text.trim_start().as_bytes().first() {
            Some(b'{') => serde_json::from_str::<Fields>(text).map(Self::from),
            Some(b'[') => serde_json::from_str::<Vec<Self>>(text).map(Self::from),
            _ => serde_json::from_str::<Value>(text).map(Self::from),
        }
    }

    /// Never `Unread`. Valid JSON that `Value` cannot represent, such as `1e999`, reads as null.
    fn form(&self) -> &Form<'a> {
        match &self.0 {
            Form::Unread(raw, read) => &read.get_or_init(|| Box::new(Self::first_level(raw))).0,
            form => form,
        }
    }

    fn form_mut(&mut self) -> &mut Form<'a> {
        if let Form::Unread(raw, read) = &mut self.0 {
            *self = read.take().map_or_else(|| Self::first_level(raw), |read| *read);
        }
        &mut self.0
    }

    fn first_level(raw: &'a RawValue) -> Self {
        Self::parse(raw.get()).unwrap_or(Self::NULL)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Form::Scalar(value) = self.form() { value.as_str() } else { None }
    }

    pub fn as_i64(&self) -> Option<i64> {
        if let Form::Scalar(value) = self.form() { value.as_i64() } else { None }
    }

    pub fn fields(&self) -> Option<&Fields<'a>> {
        if let Form::Object(fields) = self.form() { Some(fields) } else { None }
    }

    pub fn fields_mut(&mut self) -> Option<&mut Fields<'a>> {
        if let Form::Object(fields) = self.form_mut() { Some(fields) } else { None }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Form::List(items) = self.form() { Some(items) } else { None }
    }

    pub fn items_mut(&mut self) -> Option<&mut Vec<Self>> {
        if let Form::List(items) = self.form_mut() { Some(items) } else { None }
    }

    pub fn get(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |json, name| json.fields()?.get(*name))
    }

    pub fn get_mut(&mut self, path: &[&str]) -> Option<&mut Self> {
        path.iter().try_fold(self, |json, name| json.fields_mut()?.get_mut(*name))
    }

    pub fn text(&self, path: &[&str]) -> Option<&str> {
        self.get(path)?.as_str()
    }

    /// `None` where the field is absent or null.
    pub fn read<T: DeserializeOwned>(&self, path: &[&str]) -> serde_json::Result<Option<T>> {
        match self.get(path) {
            None => Ok(None),

            Some(Self(Form::Unread(raw, _))) => serde_json::from_str(raw.get()),
            Some(json) => serde_json::from_str(&json.to_string()),
        }
    }

    /// Creates any missing parent objects.
    pub fn set(&mut self, path: &[&str], value: impl Into<Self>) {
        let Some((name, rest)) = path.split_first() else { return *self = value.into() };
        if self.fields_mut().is_none() {
            *self = Fields::new().into();
        }
        if let Some(fields) = self.fields_mut() {
            fields.entry(name.to_string()).or_insert(Self::NULL).set(rest, value);
        }
    }

    pub fn remove(&mut self, path: &[&str]) -> Option<Self> {
        let (name, parent) = path.split_last()?;
        self.get_mut(parent)?.fields_mut()?.remove(*name)
    }

    fn is_same_bytes(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Form::Unread(ours, _), Form::Unread(theirs, _)) if std::ptr::eq(*ours, *theirs))
    }
}

impl PartialEq for Json<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.is_same_bytes(other)
            || match (self.form(), other.form()) {
                (Form::Scalar(ours), Form::Scalar(theirs)) => ours == theirs,
                (Form::Object(ours), Form::Object(theirs)) => ours == theirs,
                (Form::List(ours), Form::List(theirs)) => ours == theirs,
                _ => false,
            }
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self(Form::Scalar(text.into()))
    }
}

impl From<&str> for Json<'_> {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl<'a> From<Fields<'a>> for Json<'a> {
    fn from(fields: Fields<'a>) -> Self {
        Self(Form::Object(fields))
    }
}

impl From<Vec<Self>> for Json<'_> {
    fn from(items: Vec<Self>) -> Self {
        Self(Form::List(items))
    }
}

impl From<Value> for Json<'_> {
    fn from(value: Value) -> Self {
        Self(match value {
            Value::Object(map) => Form::Object(map.into_iter().map(|(k, v)| (k, v.into())).collect()),
            Value::Array(items) => Form::List(items.into_iter().map(Self::from).collect()),
            scalar => Form::Scalar(scalar),
        })
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Form::Unread(raw, _) => raw.serialize(serializer),

            Form::Scalar(value) => value.serialize(serializer),
            Form::Object(fields) => fields.serialize(serializer),
            Form::List(items) => items.serialize(serializer),
        }
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Form::Unread(Deserialize::deserialize(deserializer)?, OnceCell::new())))
    }
}
