//! The schema language, for the SLO settings and for the manifests that `headroom check` reads.

use std::fmt;

use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub is_required: bool,
    /// As JSON.
    pub default: Option<&'static str>,
    /// What the API server fills in when the object around this field is stored without it.
    pub server_default: Option<i64>,
    /// The documented range. A value outside it applies all the same, unless a limit below is broken too.
    pub range: Range,
    /// Outside this, the controllers drop the strategy that holds the value.
    pub usable: Range,
    /// Outside this, the CRD's schema refuses the object that the value is written to.
    pub storable: Range,
    /// The sibling that this field must stay under. The two are set together.
    pub below: Option<&'static str>,
    /// koordlet derives this lower bound from the upper one if it is not set.
    pub is_derived: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Bool,
    Int,
    Int32,
    Float,
    /// Any text; the empty one counts as unset.
    Text,
    /// One of these, though others are passed on; the empty one counts as unset.
    Word(&'static [&'static str]),
    /// Like a word, but the empty one is a value, and hides what a lower layer sets.
    Choice(&'static [&'static str]),
    /// Like a choice, but the CRD stores no other word, and the empty one makes the strategy unusable.
    Enum(&'static [&'static str]),
    Quantity,
    Duration,
    /// A percentage as a number, or a quantity as a string.
    Bandwidth,
    Object(&'static [Field]),
    /// A higher layer replaces the entries that it names.
    Map(&'static Shape),
    /// A higher layer replaces it whole.
    List(&'static Shape),
    /// An object that belongs to another program. It is not read, and not passed on.
    Foreign,
    /// Any value, passed on unchecked.
    Any,
    /// Labels or annotations: a map of strings, in which a name close to one of these is a typo.
    Metadata(&'static [Field]),
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range(pub f64, pub f64);

impl Range {
    pub const ANY: Self = Self(f64::NEG_INFINITY, f64::INFINITY);
    /// As a lower end, it excludes zero alone.
    pub const ABOVE_ZERO: f64 = f64::MIN_POSITIVE;

    pub const fn from(min: f64) -> Self {
        Self(min, f64::INFINITY)
    }

    pub fn contains(self, number: f64) -> bool {
        (self.0..=self.1).contains(&number)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.0 == Self::ABOVE_ZERO, self.1.is_finite()) {
            (true, true) => write!(f, "above 0, up to {}", self.1),
            (true, false) => write!(f, "above 0"),
            (false, true) => write!(f, "{} to {}", self.0, self.1),
            (false, false) => write!(f, "{} or more", self.0),
        }
    }
}

pub const fn field(name: &'static str, shape: Shape) -> Field {
    let (range, usable, storable) = (Range::ANY, Range::ANY, Range::ANY);
    Field {
        name,
        shape,
        is_required: false,
        default: None,
        server_default: None,
        range,
        usable,
        storable,
        below: None,
        is_derived: false,
    }
}

impl Field {
    pub const fn default(self, json: &'static str) -> Self {
        Self { default: Some(json), ..self }
    }

    pub const fn server_default(self, value: i64) -> Self {
        Self { server_default: Some(value), ..self }
    }

    pub const fn range(self, range: Range) -> Self {
        Self { range, ..self }
    }

    pub const fn usable(self, usable: Range) -> Self {
        Self { usable, ..self }
    }

    pub const fn storable(self, storable: Range) -> Self {
        Self { storable, ..self }
    }

    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// A range that the controllers enforce too.
    pub const fn controller_range(self, range: Range) -> Self {
        self.range(range).usable(range)
    }

    /// A range that the CRD enforces too.
    pub const fn crd_range(self, range: Range) -> Self {
        self.range(range).storable(range)
    }

    pub const fn below(self, sibling: &'static str) -> Self {
        Self { below: Some(sibling), ..self }
    }

    pub const fn derived(self) -> Self {
        Self { is_derived: true, ..self }
    }

    pub fn is_usable(&self, value: &Value) -> bool {
        match self.shape {
            Shape::Enum(_) => value != "",
            _ => value.as_f64().is_none_or(|number| self.usable.contains(number)),
        }
    }

    pub fn is_storable(&self, value: &Value) -> bool {
        match self.shape {
            Shape::Enum(words) => words.iter().any(|word| value == word),
            _ => value.as_f64().is_none_or(|number| self.storable.contains(number)),
        }
    }
}

pub fn defaults(fields: &[Field]) -> Value {
    let default = |field: &Field| Some((field.name.to_owned(), serde_json::from_str(field.default?).ok()?));
    Value::Object(fields.iter().filter_map(default).collect())
}

/// Merges `higher` into `base`. Both come from the reader, so their names are spelt as in `fields`.
pub fn merge(fields: &[Field], base: &mut Value, higher: &Value) {
    let Some(base) = base.as_object_mut() else { return };
    for (field, value) in fields.iter().filter_map(|field| Some((field, higher.get(field.name)?))) {
        match (field.shape, base.get_mut(field.name), value) {
            (Shape::Object(inner), Some(below), _) => merge(inner, below, value),
            (Shape::Map(_), Some(Value::Object(below)), Value::Object(entries)) => below.extend(entries.clone()),
            _ => drop(base.insert(field.name.into(), value.clone())),
        }
    }
}

/// Whether every field that is set, at any depth, passes `test`.
pub fn all(fields: &[Field], object: &Value, test: fn(&Field, &Value) -> bool) -> bool {
    fields.iter().filter_map(|field| Some((field, object.get(field.name)?))).all(|(field, value)| {
        match (field.shape, value) {
            (Shape::Object(inner), _) => all(inner, value, test),
            (Shape::List(Shape::Object(inner)), Value::Array(items)) => items.iter().all(|item| all(inner, item, test)),
            _ => test(field, value),
        }
    })
}

/// What to store in place of `stored`: `wanted`, plus the server's defaults, plus whatever `stored` holds under names
/// that are not in the schema.
pub fn as_stored(fields: &[Field], wanted: &Value, stored: &Value) -> Value {
    let foreign = stored.as_object().into_iter().flatten().filter(|(name, _)| fields.iter().all(|f| f.name != *name));
    let mut object: Map<_, _> = foreign.map(|(name, value)| (name.clone(), value.clone())).collect();
    for field in fields {
        let stored = &stored[field.name];
        let value = match (field.shape, wanted.get(field.name)) {
            (Shape::Object(inner), Some(value)) => Some(as_stored(inner, value, stored)),
            (Shape::List(Shape::Object(inner)), Some(Value::Array(items))) => {
                let same_name = |item: &Value| stored.as_array()?.iter().find(|other| other["name"] == item["name"]);
                Some(items.iter().map(|item| as_stored(inner, item, same_name(item).unwrap_or(&Value::Null))).collect())
            }
            (_, Some(value)) => Some(value.clone()),
            (_, None) => field.server_default.map(Value::from),
        };
        object.extend(value.map(|value| (field.name.to_owned(), value)));
    }
    Value::Object(object)
}
