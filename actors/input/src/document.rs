//! Turns a JSON or YAML document into entries. It can be an object, a List, a watch event, or a recording's header or end.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::mpsc::SyncSender,
};

use headroom_model::{
    Key, Kind, Timestamp,
    json::{cause, or_default},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{BATCH, Entry, InputError, Notes, Origin, format};

/// Ten times the objects of a cluster of 5,000 nodes. It bounds the lists that must be held whole.
pub const MAX_ITEMS: usize = 2_000_000;

/// A document's top-level fields, except a List's items.
#[derive(Default)]
pub struct Fields {
    pub values: BTreeMap<String, Box<RawValue>>,
    pub has_items: bool,
}

impl Fields {
    fn get<T: DeserializeOwned>(&self, name: &str, origin: &Origin) -> Result<Option<T>, InputError> {
        let value = self.values.get(name).map_or("null", |value| value.get());
        serde_json::from_str(value).map_err(|error| origin.error(format_args!("{name}: {}", cause(&error))))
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
        let head = serde_json::from_str(json.get()).map_err(|error| origin.error(cause(&error)))?;
        Ok(Self { origin, head, json })
    }
}

pub struct Documents {
    pub file: Origin,
    kinds: Vec<&'static Kind>,
    sender: SyncSender<Vec<Entry>>,
    batch: Vec<Entry>,
    notes: Notes,
    /// Items that wait for their list's `kind`, which comes after them when the keys are sorted.
    untyped: Vec<Object>,
    /// Whether the last document was a watch event or a header, so that what precedes a truncation is usable.
    streaming: bool,
    recording: Recording,
}

/// What is known of the recordings read so far.
#[derive(Default)]
struct Recording {
    /// The format version in the last header.
    version: Option<u64>,
    /// The last line read, until the recording's END.
    open_at_line: Option<u64>,
    existing: BTreeSet<(&'static Kind, Key)>,
    /// Set while an opening snapshot is read: its time, and the earlier objects that it has not listed yet.
    opening: Option<(Option<Timestamp>, BTreeSet<(&'static Kind, Key)>)>,
}

impl Documents {
    pub fn new(file: Origin, kinds: Vec<&'static Kind>, sender: SyncSender<Vec<Entry>>) -> Self {
        let (batch, notes, untyped, recording) = Default::default();
        Self { file, kinds, sender, batch, notes, untyped, streaming: false, recording }
    }

    /// One of the items of `list`, whose other fields may not all be known yet.
    pub fn item(&mut self, line: u64, list: &Fields, json: Box<RawValue>) -> Result<(), InputError> {
        self.streaming = false;
        let object = Object::new(self.file.at(line), json)?;
        if !object.head.kind.is_empty() || list.values.contains_key("kind") {
            return self.listed(object, list);
        }
        if object.head.metadata.name.is_empty() {
            return Err(object.origin.error("the item has no kind and no metadata.name"));
        }
        if self.untyped.len() == MAX_ITEMS {
            return Err(object.origin.error(format_args!("more than {MAX_ITEMS} items come before their list's kind")));
        }
        self.untyped.push(object);
        Ok(())
    }

    /// The items of a typed list, such as a PodList, take their type from it.
    fn listed(&mut self, mut object: Object, list: &Fields) -> Result<(), InputError> {
        if object.head.kind.is_empty() {
            let kind = list.get::<String>("kind", &object.origin)?.unwrap_or_default();
            object.head.kind = kind.strip_suffix("List").unwrap_or_default().into();
            object.head.api_version = list.get("apiVersion", &object.origin)?.unwrap_or_default();
        }
        self.object(object, None, false)
    }

    pub fn document(&mut self, line: u64, fields: Fields) -> Result<(), InputError> {
        let origin = self.file.at(line);
        self.recording.open_at_line = self.recording.open_at_line.map(|_| line);
        self.streaming = !fields.values.contains_key("kind") && !fields.has_items;
        if let Some(version) = fields.get::<u64>(format::HEADER, &origin)? {
            self.end_opening(&origin)?;
            let (opening, existing) = (Some((None, take(&mut self.recording.existing))), BTreeSet::new());
            self.recording = Recording { version: Some(version), open_at_line: Some(line), existing, opening };
            self.notes.end = None;
            return format::check_version(version).map_err(|error| origin.error(error));
        }
        if self.streaming
            && let Some(r#type) = fields.get::<String>("type", &origin)?
        {
            return self.event(origin, &r#type, fields);
        }
        if fields.has_items || fields.get::<String>("kind", &origin)?.is_some_and(|kind| kind.ends_with("List")) {
            return take(&mut self.untyped).into_iter().try_for_each(|item| self.listed(item, &fields));
        }
        let json = serde_json::value::to_raw_value(&fields.values).map_err(|error| origin.error(error))?;
        self.object(Object::new(origin, json)?, None, false)
    }

    fn event(&mut self, origin: Origin, r#type: &str, mut fields: Fields) -> Result<(), InputError> {
        let time = fields.get::<Timestamp>("time", &origin)?;
        if let Some((start, _)) = &mut self.recording.opening {
            *start = start.or(time);
            if *start != time || !r#type.eq_ignore_ascii_case("ADDED") {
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
                (self.notes.end, self.recording.open_at_line) = (time, None);
                return Ok(());
            }
            _ => return Err(origin.error(format_args!("the event type {type:?} is not ADDED, MODIFIED or DELETED"))),
        };
        let json = fields.values.remove("object").ok_or_else(|| origin.error("the event has no object"))?;
        self.object(Object::new(origin, json)?, time, deleted)
    }

    /// An opening snapshot replaces the state, so what it did not list was deleted between the two recordings.
    fn end_opening(&mut self, origin: &Origin) -> Result<(), InputError> {
        let Some((time, mut unlisted)) = self.recording.opening.take() else { return Ok(()) };
        if time.is_none() {
            self.recording.existing.append(&mut unlisted);
        }
        unlisted.into_iter().try_for_each(|(kind, key)| {
            self.deliver(Entry { origin: origin.clone(), time, deleted: true, ..Entry::new(kind, key, &Value::Null) })
        })
    }

    fn deliver(&mut self, entry: Entry) -> Result<(), InputError> {
        if let Recording { version: Some(_), existing, opening, .. } = &mut self.recording {
            let id = (entry.kind, entry.key.clone());
            opening.iter_mut().for_each(|(_, unlisted)| _ = unlisted.remove(&id));
            _ = if entry.deleted { existing.remove(&id) } else { existing.insert(id) };
        }
        self.batch.push(entry);
        if self.batch.len() < BATCH {
            return Ok(());
        }
        self.sender.send(take(&mut self.batch)).map_err(|_| self.file.error("the reader has stopped"))
    }

    fn object(&mut self, object: Object, time: Option<Timestamp>, deleted: bool) -> Result<(), InputError> {
        let Object { origin, head: Head { api_version, kind, metadata }, json } = object;
        if kind.is_empty() {
            return Err(origin.error("the object has no kind"));
        }
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let named = self.kinds.iter().copied().find(|known| known.name.eq_ignore_ascii_case(&kind));
        let Some(kind) = named.filter(|known| api_version.is_empty() || known.group() == group) else {
            let foreign = named.is_some();
            *self.notes.skipped.entry(if foreign { format!("{kind} ({api_version})") } else { kind }).or_default() += 1;
            return Ok(());
        };
        if metadata.name.is_empty() {
            return Err(origin.error(format_args!("the {kind} has no metadata.name")));
        }
        let key = Key::new(if kind.namespaced { &metadata.namespace } else { "" }, &metadata.name);
        let (keeps_last_applied, json) = (self.recording.version != Some(1), Box::<str>::from(json).into());
        self.deliver(Entry { origin, time, deleted, kind, keeps_last_applied, key, json })
    }

    /// The text ends inside the document that starts at `line`. Half a List is an error: it would look like a smaller cluster.
    pub fn truncated_at(&mut self, line: u64) -> Result<(), InputError> {
        if !self.streaming {
            return Err(self.file.at(line).error("the input ends before the JSON that starts here does"));
        }
        self.notes.cut_off = Some(self.file.at(line));
        Ok(())
    }

    pub fn finish(self) -> Notes {
        self.sender.send(self.batch).ok();
        let unended = self.recording.open_at_line.map(|line| self.file.at(line + 1));
        Notes { cut_off: self.notes.cut_off.or(unended), ..self.notes }
    }
}
