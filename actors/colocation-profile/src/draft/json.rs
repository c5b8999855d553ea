//! A JSON tree that is parsed only as far as someone looks into it.

use std::{borrow::Cow, cell::OnceCell, collections::BTreeMap, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor, value::StrDeserializer},
};
use serde_json::{Value, value::RawValue};

pub type Fields<'a> = BTreeMap<Cow<'a, str>, Json<'a>>;

#[derive(Clone, Debug)]
pub struct Json<'a>(pub(super) Form<'a>);

#[derive(Clone, Debug)]
pub(super) enum Form<'a> {
    /// Still the sender's bytes, with their first level once somebody has looked.
    Unread(&'a RawValue, OnceCell<Box<Json<'a>>>),
    Text(Cow<'a, str>),
    /// Null, a boolean or a number.
    Scalar(Value),
    Object(Fields<'a>),
    List(Vec<Json<'a>>),
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self(Form::Scalar(Value::Null));

    pub(super) fn parse(text: &'a str, plan: Plan) -> serde_json::Result<Self> {
        plan.deserialize(&mut serde_json::Deserializer::from_str(text))
    }

    /// Never `Unread`. What is valid JSON and yet has no value, such as `1e999`, reads as null.
    pub(super) fn form(&self) -> &Form<'a> {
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
        Self::parse(raw.get(), Plan::Only(&[])).unwrap_or(Self::NULL)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Form::Text(text) = self.form() { Some(text) } else { None }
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
        match self.get(path).map(|json| (json, &json.0)) {
            None => Ok(None),
            Some((_, Form::Text(text))) => T::deserialize(StrDeserializer::new(text)).map(Some),
            Some((_, Form::Unread(raw, _))) => serde_json::from_str(raw.get()),
            Some((json, _)) => serde_json::from_str(&serde_json::to_string(json)?),
        }
    }

    /// Creates the objects on the way.
    pub fn set(&mut self, path: &[&str], value: impl Into<Self>) {
        let Some((name, rest)) = path.split_first() else { return *self = value.into() };
        if self.fields_mut().is_none() {
            *self = Fields::new().into();
        }
        if let Some(fields) = self.fields_mut() {
            match fields.get_mut(*name) {
                Some(field) => field.set(rest, value),
                None => fields.entry(name.to_string().into()).or_insert(Self::NULL).set(rest, value),
            }
        }
    }

    pub fn remove(&mut self, path: &[&str]) -> Option<Self> {
        let (name, parent) = path.split_last()?;
        self.get_mut(parent)?.fields_mut()?.remove(*name)
    }

    pub(super) fn is_same_bytes(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Form::Unread(ours, _), Form::Unread(theirs, _)) if std::ptr::eq(*ours, *theirs))
    }
}

impl PartialEq for Json<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.is_same_bytes(other)
            || match (self.form(), other.form()) {
                (Form::Text(ours), Form::Text(theirs)) => ours == theirs,
                (Form::Scalar(ours), Form::Scalar(theirs)) => ours == theirs,
                (Form::Object(ours), Form::Object(theirs)) => ours == theirs,
                (Form::List(ours), Form::List(theirs)) => ours == theirs,
                _ => false,
            }
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self(Form::Text(text.into()))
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
            Value::String(text) => Form::Text(text.into()),
            Value::Object(map) => Form::Object(map.into_iter().map(|(k, v)| (k.into(), v.into())).collect()),
            Value::Array(items) => Form::List(items.into_iter().map(Self::from).collect()),
            scalar => Form::Scalar(scalar),
        })
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Form::Unread(raw, _) => raw.serialize(serializer),
            Form::Text(text) => text.serialize(serializer),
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

/// What to parse in the first pass. It changes only the cost: opening a field later scans its bytes once more.
#[derive(Clone, Copy)]
pub(super) enum Plan {
    Whole,
    /// These fields of an object, or of each object in a list.
    Only(&'static [(&'static str, Plan)]),
}

impl Plan {
    fn of_field(self, name: &str) -> Option<Self> {
        match self {
            Self::Whole => Some(self),
            Self::Only(fields) => fields.iter().find(|(field, _)| *field == name).map(|(_, plan)| *plan),
        }
    }
}

impl<'a> DeserializeSeed<'a> for Plan {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Json<'a>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Json<'a>, E> {
            Ok(Value::from(value).into())
        })*
    };
}

impl<'a> Visitor<'a> for Plan {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::NULL)
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json(Form::Text(text.into())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut seq: A) -> Result<Json<'a>, A::Error> {
        std::iter::from_fn(|| seq.next_element_seed(self).transpose()).collect::<Result<Vec<_>, _>>().map(Json::from)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Json<'a>, A::Error> {
        let mut fields = Fields::new();
        while let Some(Json(Form::Text(name))) = map.next_key_seed(self)? {
            let value = match self.of_field(&name) {
                Some(plan) => map.next_value_seed(plan)?,
                None => Json(Form::Unread(map.next_value()?, OnceCell::new())),
            };
            fields.insert(name, value);
        }
        Ok(fields.into())
    }
}
