//! What a document means, whichever syntax it came in: an object, a List, a watch event or a recording's frame.

use std::collections::{BTreeMap, BTreeSet};

use headroom_model::{
    Key, Kind, Timestamp,
    json::{cause, or_default},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{Entry, InputError, Notes, Origin, format};

/// Ten times the objects of a cluster of 5,000 nodes. It bounds the lists that must be held whole.
pub const MOST_ITEMS: usize = 2_000_000;

/// A document's outermost fields, but for a List's items.
#[derive(Default)]
pub struct Fields {
    pub values: BTreeMap<String, Box<RawValue>>,
    pub has_items: bool,
}

impl Fields {
    fn get<T: DeserializeOwned>(&self, name: &str, origin: &Origin) -> Result<Option<T>, InputError> {
        let value = self.values.get(name).map_or("null", |value| value.get());
        serde_json::from_str(value).map_err(|error| origin.fault(format_args!("{name}: {}", cause(&error))))
    }

    /// The type of a typed list's items, which do not state their own.
    fn item_type(&self, origin: &Origin) -> Result<Head, InputError> {
        let kind = self.get::<String>("kind", origin)?.unwrap_or_default();
        let kind = kind.strip_suffix("List").unwrap_or_default().into();
        Ok(Head { kind, api_version: self.get("apiVersion", origin)?.unwrap_or_default(), ..Head::default() })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
struct Head {
    api_version: String,
    kind: String,
    #[serde(deserialize_with = "or_default")]
    metadata: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "metadata with a name")]
struct Name {
    name: String,
    #[serde(deserialize_with = "or_default")]
    namespace: String,
}

struct Object {
    origin: Origin,
    head: Head,
    json: Box<RawValue>,
}

impl Object {
    fn new(origin: Origin, json: Box<RawValue>) -> Result<Self, InputError> {
        let head = serde_json::from_str(json.get()).map_err(|error| origin.fault(cause(&error)))?;
        Ok(Self { origin, head, json })
    }
}

pub struct Documents<'a> {
    file: Origin,
    kinds: &'a [&'static Kind],
    /// Tells whether more is wanted.
    deliver: &'a mut dyn FnMut(Entry) -> bool,
    notes: Notes,
    /// Items that wait for their list's `kind`, which comes after them once the keys are sorted.
    untyped: Vec<Object>,
    /// Whether the last thing read was a watch event or a header, so that a break loses only what came later.
    streaming: bool,
    /// The last line so far of a recording that has not ended.
    recording: Option<u64>,
    /// That of the last recording's header.
    version: Option<u64>,
    /// The objects that exist according to the recordings so far.
    existing: BTreeSet<(&'static Kind, Key)>,
    /// While a recording's opening snapshot is read.
    opening: Option<Opening>,
}

struct Opening {
    time: Option<Timestamp>,
    /// The objects of earlier recordings that it has not listed.
    unlisted: BTreeSet<(&'static Kind, Key)>,
}

impl<'a> Documents<'a> {
    pub fn new(file: Origin, kinds: &'a [&'static Kind], deliver: &'a mut dyn FnMut(Entry) -> bool) -> Self {
        let (notes, untyped, existing) = Default::default();
        Self {
            file,
            kinds,
            deliver,
            notes,
            untyped,
            streaming: false,
            recording: None,
            version: None,
            existing,
            opening: None,
        }
    }

    pub fn file(&self) -> &Origin {
        &self.file
    }

    /// One of the items of `list`, whose other fields may not all be known yet.
    pub fn item(&mut self, line: u64, list: &Fields, json: Box<RawValue>) -> Result<(), InputError> {
        self.streaming = false;
        let object = Object::new(self.file.at(line), json)?;
        if object.head.kind.is_empty() && !list.values.contains_key("kind") {
            if object.head.metadata.name.is_empty() {
                return Err(object.origin.fault("the item has no kind and no metadata.name"));
            }
            if self.untyped.len() == MOST_ITEMS {
                return Err(object
                    .origin
                    .fault(format_args!("more than {MOST_ITEMS} items come before their list's kind")));
            }
            self.untyped.push(object);
            return Ok(());
        }
        self.listed(object, list)
    }

    fn listed(&mut self, mut object: Object, list: &Fields) -> Result<(), InputError> {
        if object.head.kind.is_empty() {
            object.head = Head { metadata: object.head.metadata, ..list.item_type(&object.origin)? };
        }
        self.object(object, None, false)
    }

    pub fn document(&mut self, line: u64, fields: Fields) -> Result<(), InputError> {
        let origin = self.file.at(line);
        self.recording = self.recording.map(|_| line);
        self.streaming = !fields.values.contains_key("kind") && !fields.has_items;
        if let Some(version) = fields.get::<u64>(format::HEADER, &origin)? {
            self.end_opening(&origin)?;
            (self.recording, self.version, self.notes.end) = (Some(line), Some(version), None);
            self.opening = Some(Opening { time: None, unlisted: std::mem::take(&mut self.existing) });
            return check_version(version, &origin);
        }
        if self.streaming
            && let Some(r#type) = fields.get::<String>("type", &origin)?
        {
            return self.event(origin, &r#type, fields);
        }
        if fields.has_items || fields.get::<String>("kind", &origin)?.is_some_and(|kind| kind.ends_with("List")) {
            return std::mem::take(&mut self.untyped).into_iter().try_for_each(|item| self.listed(item, &fields));
        }
        let json = serde_json::value::to_raw_value(&fields.values).map_err(|error| origin.fault(error))?;
        self.object(Object::new(origin, json)?, None, false)
    }

    fn event(&mut self, origin: Origin, r#type: &str, mut fields: Fields) -> Result<(), InputError> {
        let time = fields.get::<Timestamp>("time", &origin)?;
        if let Some(opening) = &mut self.opening {
            opening.time = opening.time.or(time);
            if opening.time != time || !r#type.eq_ignore_ascii_case("ADDED") {
                self.end_opening(&origin)?;
            }
        }
        let deleted = match r#type.to_ascii_uppercase().as_str() {
            "ADDED" | "MODIFIED" => false,
            "DELETED" => true,
            "BOOKMARK" => return Ok(()),
            "ERROR" => {
                let status: Value = fields.get("object", &origin)?.unwrap_or_default();
                tracing::warn!("{origin}: the watch failed here, so changes may be missing: {}", status["message"]);
                return Ok(());
            }
            format::END => {
                (self.notes.end, self.recording) = (time, None);
                return Ok(());
            }
            _ => return Err(origin.fault(format_args!("the event type {type:?} is not ADDED, MODIFIED or DELETED"))),
        };
        let json = fields.values.remove("object").ok_or_else(|| origin.fault("the event has no object"))?;
        self.object(Object::new(origin, json)?, time, deleted)
    }

    /// An opening snapshot replaces the state, so what it did not list was deleted between the two recordings.
    fn end_opening(&mut self, origin: &Origin) -> Result<(), InputError> {
        let Some(Opening { time, mut unlisted }) = self.opening.take() else { return Ok(()) };
        if time.is_none() {
            self.existing.append(&mut unlisted);
        }
        unlisted.into_iter().try_for_each(|(kind, key)| {
            self.deliver(Entry { origin: origin.clone(), time, deleted: true, ..Entry::new(kind, key, &Value::Null) })
        })
    }

    fn deliver(&mut self, entry: Entry) -> Result<(), InputError> {
        if self.version.is_some() {
            let id = (entry.kind, entry.key.clone());
            self.opening.iter_mut().for_each(|opening| _ = opening.unlisted.remove(&id));
            _ = if entry.deleted { self.existing.remove(&id) } else { self.existing.insert(id) };
        }
        if (self.deliver)(entry) { Ok(()) } else { Err(self.file.fault("the reader has stopped")) }
    }

    fn object(&mut self, object: Object, time: Option<Timestamp>, deleted: bool) -> Result<(), InputError> {
        let Object { origin, head: Head { api_version, kind, metadata }, json } = object;
        if kind.is_empty() {
            return Err(origin.fault("the object has no kind"));
        }
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let named = self.kinds.iter().copied().find(|known| known.name.eq_ignore_ascii_case(&kind));
        let Some(kind) = named.filter(|known| api_version.is_empty() || known.group() == group) else {
            let foreign = named.is_some();
            *self.notes.skipped.entry(if foreign { format!("{kind} ({api_version})") } else { kind }).or_default() += 1;
            return Ok(());
        };
        if metadata.name.is_empty() {
            return Err(origin.fault(format_args!("the {kind} has no metadata.name")));
        }
        let key = Key::new(if kind.namespaced { &metadata.namespace } else { "" }, &metadata.name);
        let keeps_last_applied = self.version != Some(1);
        self.deliver(Entry {
            origin,
            time,
            deleted,
            kind,
            keeps_last_applied,
            key,
            json: Box::<str>::from(json).into(),
        })
    }

    /// The text ends inside the document that starts at `line`. Half a List would pass for a smaller cluster.
    pub fn breaks_off(&mut self, line: u64) -> Result<(), InputError> {
        if !self.streaming {
            return Err(self.file.at(line).fault("the input ends before the JSON that starts here does"));
        }
        self.notes.cut_off = Some(self.file.at(line));
        Ok(())
    }

    pub fn finish(mut self) -> Notes {
        self.notes.cut_off = self.notes.cut_off.or(self.recording.map(|line| self.file.at(line + 1)));
        self.notes
    }
}

fn check_version(version: u64, origin: &Origin) -> Result<(), InputError> {
    if version <= format::VERSION {
        return Ok(());
    }
    let known = format::VERSION;
    Err(origin.fault(format_args!(
        "this recording has format version {version}, and this Headroom reads up to version {known}; use a newer Headroom"
    )))
}
