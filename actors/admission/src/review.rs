//! An AdmissionReview as it arrives. Versions v1 and v1beta1 have the same fields.

use std::{borrow::Cow, time::Duration};

use headroom_model::{Encoding, Key, View};
use headroom_patch::PatchBuilder;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::Refusal;

/// The API server's own limit on nesting, plus the levels of the review around the object.
const MAX_DEPTH: usize = 10_010;
/// The API server takes 3 MiB for an object, in which a value needs two bytes or more, and an update holds two objects.
/// The limit exists because a value costs far more memory parsed than written.
const MAX_VALUES: usize = 3 << 20;
/// The longest that a review waits for anything, and the time allowed where the URL gives no timeout.
const MAX_REVIEW_TIME: Duration = Duration::from_secs(10);

/// When the answer is due, given the `timeout` in the review's URL. Past that timeout the API server gives up, and
/// `failurePolicy: Ignore` then admits the object. It is rounded up to whole seconds, so a third is left as margin.
pub fn deadline(timeout: Option<Duration>) -> Instant {
    Instant::now() + timeout.map_or(MAX_REVIEW_TIME, |timeout| MAX_REVIEW_TIME.min(timeout / 3 * 2))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReviewVersion {
    #[default]
    #[serde(rename = "admission.k8s.io/v1")]
    V1,
    #[serde(rename = "admission.k8s.io/v1beta1")]
    V1Beta1,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    #[serde(default)]
    pub api_version: ReviewVersion,
    #[serde(borrow)]
    pub request: Request<'a>,
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        let text = str::from_utf8(body).map_err(|error| Refusal::unreadable("the review", error))?;
        serde_json::from_str(text).map_err(|error| Refusal::unreadable("the review", error))
    }
}

/// serde_json limits the depth of what it builds, but not of what it skips. This is apart from parsing so that the
/// refusal carries the review's UID: without it the API server sees a failed call, which `Ignore` would let through.
pub fn check_json_limits(body: &[u8]) -> Result<(), Refusal> {
    if body.len() <= MAX_DEPTH {
        return Ok(());
    }
    let (mut depth, mut values, mut in_string, mut bytes) = (0_usize, 0, false, body.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => (depth, values) = (depth + 1, values + 1),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(Refusal::because(format_args!("the review is nested more than {MAX_DEPTH} levels deep")));
        }
        if values > MAX_VALUES {
            return Err(Refusal::because(format_args!("the review has more than {MAX_VALUES} JSON values")));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    #[serde(borrow, default)]
    pub uid: Cow<'a, str>,
    pub operation: Operation,
    #[serde(borrow)]
    pub resource: Resource<'a>,
    #[serde(borrow, default)]
    pub sub_resource: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    /// Empty while the API server has yet to generate it.
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    /// Nothing will be stored, so nothing may be remembered or written.
    #[serde(default, deserialize_with = "headroom_model::json::or_default")]
    pub dry_run: bool,
    #[serde(borrow, default)]
    pub user_info: UserInfo<'a>,
    #[serde(skip, default = "default_deadline")]
    pub deadline: Instant,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

fn default_deadline() -> Instant {
    deadline(None)
}

#[derive(Debug, Default, Deserialize)]
pub struct UserInfo<'a> {
    #[serde(borrow, default)]
    pub username: Cow<'a, str>,
}

#[derive(Debug, Deserialize)]
pub struct Resource<'a> {
    /// The plural, such as `pods`.
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

impl<'a> Request<'a> {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// The fields of the incoming object that `T` names. A DELETE has no such object.
    pub fn object<T: Deserialize<'a>>(&self) -> Result<T, Refusal> {
        read("object", self.object, serde_json::from_str)
    }

    /// The stored object, which an UPDATE and a DELETE have.
    pub fn old_object<T: Deserialize<'a>>(&self) -> Result<T, Refusal> {
        read("oldObject", self.old_object, serde_json::from_str)
    }

    /// The incoming object as its watcher would see it.
    pub fn view<V: View>(&self) -> Result<V, Refusal> {
        read("object", self.object, project)
    }

    pub fn old_view<V: View>(&self) -> Result<V, Refusal> {
        read("oldObject", self.old_object, project)
    }

    /// The incoming object, to be edited.
    pub fn patch_builder(&self) -> Result<PatchBuilder<'a>, Refusal> {
        read("object", self.object, PatchBuilder::parse)
    }

    /// What a message calls the object: `namespace/name`, or `namespace/prefix*` before the name is generated.
    pub fn subject(&self) -> Key {
        // Nothing else is built, since the object may be one that was refused for its size.
        #[derive(Deserialize)]
        struct Object {
            metadata: Names,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            name: Option<String>,
            generate_name: Option<String>,
        }
        let object = self.name.is_empty().then(|| self.object().ok()).flatten();
        let Some(Object { metadata: Names { name, generate_name } }) = object else { return self.key() };
        Key::new(&self.namespace, &name.unwrap_or_else(|| generate_name.unwrap_or_default() + "*"))
    }
}

fn project<V: View>(text: &str) -> Result<V, headroom_model::DecodeError> {
    headroom_model::decode(Encoding::Json, text.as_bytes()).map(|(_, view)| view)
}

fn read<'a, T, E: std::fmt::Display>(
    field: &str,
    raw: Option<&'a RawValue>,
    parse: impl FnOnce(&'a str) -> Result<T, E>,
) -> Result<T, Refusal> {
    let raw = raw.ok_or_else(|| Refusal::because(format_args!("the review has no {field}")))?;
    parse(raw.get()).map_err(|error| Refusal::unreadable(format_args!("the review's {field}"), error))
}
