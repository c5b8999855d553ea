//! What a webhook answers.

use std::fmt::{self, Display};

use headroom_patch::PatchBuilder;

/// Longer values are cut in messages: an annotation can be a quarter of a megabyte.
const SHOWN_CHARS: usize = 200;

pub type Verdict = Result<Admitted, Refusal>;

/// The default admits the object as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admitted {
    /// The text of a JSON Patch.
    pub patch: Option<String>,
    /// kubectl prints these.
    pub warnings: Vec<String>,
}

impl From<PatchBuilder<'_>> for Admitted {
    fn from(builder: PatchBuilder) -> Self {
        Self { patch: builder.json_patch(), warnings: Vec::new() }
    }
}

/// Why an object is refused. The reply puts the object's kind and name in front.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// 400, or 500 where a mutation could not be made. Either way the HTTP status is 200, so that
    /// `failurePolicy: Ignore` does not admit the object.
    pub code: u16,
    pub message: String,
}

impl Refusal {
    /// `field is "value": rule`.
    pub fn field(field: impl Display, value: impl Display, rule: impl Display) -> Self {
        Self::because(format_args!("{field} is {}: {rule}", Quoted(&value.to_string())))
    }

    /// `field is not set: rule`.
    pub fn missing(field: impl Display, rule: impl Display) -> Self {
        Self::because(format_args!("{field} is not set: {rule}"))
    }

    /// [`Self::field`] or [`Self::missing`].
    pub fn optional(field: impl Display, value: Option<impl Display>, rule: impl Display) -> Self {
        match value {
            Some(value) => Self::field(field, value, rule),
            None => Self::missing(field, rule),
        }
    }

    pub fn label(key: &str, value: Option<&str>, rule: impl Display) -> Self {
        Self::optional(format_args!("metadata.labels[{key}]"), value, rule)
    }

    pub fn annotation(key: &str, value: Option<&str>, rule: impl Display) -> Self {
        Self::optional(format_args!("metadata.annotations[{key}]"), value, rule)
    }

    pub fn unreadable(what: impl Display, error: impl Display) -> Self {
        Self::because(format_args!("{what} cannot be read: {error}"))
    }

    /// For a reason that is not about one field.
    pub fn because(message: impl Display) -> Self {
        Self { code: 400, message: message.to_string() }
    }

    /// For a refusal that names its field from within `parent`.
    pub fn under(self, parent: impl Display) -> Self {
        Self { message: format!("{parent}.{}", self.message), ..self }
    }

    pub fn internal(self) -> Self {
        Self { code: 500, ..self }
    }

    /// Reports all of them together, or passes if there are none.
    pub fn all(refusals: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let joined = refusals.into_iter().reduce(|mut all, next| {
            all.message.extend(["; ", &next.message]);
            all
        });
        joined.map_or(Ok(()), Err)
    }
}

/// A user's text in quotes, with control characters escaped.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.char_indices().nth(SHOWN_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
