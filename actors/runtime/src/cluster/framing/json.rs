//! JSON lists and watches.

use bytes::{Buf, Bytes, BytesMut};
use headroom_model::Encoding;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{ClusterError, ListMeta, ListPart, Raw, Watched, event};

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    /// In the list's own object, before a field's name.
    Name,
    Value(Field),
    Items,
    Done,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Items,
    Metadata,
    Other,
}

/// Walks the outer object by hand, and leaves every value in it to serde.
#[derive(Default)]
pub struct List {
    place: Place,
    meta: ListMeta,
}

impl List {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ClusterError> {
        loop {
            buffer.advance(buffer.iter().take_while(|byte| b" \t\r\n,:".contains(byte)).count());
            let Some(&first) = buffer.first() else { return Ok(None) };
            let entered = match (self.place, first) {
                (Place::Start, b'{') | (Place::Items, b']') => Place::Name,
                (Place::Value(Field::Items), b'[') => Place::Items,
                (Place::Name, b'}') => Place::Done,
                (Place::Start | Place::Done, _) => return Err(ClusterError::garbled("the list is no JSON object")),
                (place, _) => {
                    let Some(value) = take_value(buffer)? else { return Ok(None) };
                    let value = Raw { encoding: Encoding::Json, bytes: value };
                    self.place = match (place, &*value.bytes) {
                        (Place::Items, _) => return Ok(Some(ListPart::Item(value))),
                        (Place::Name, br#""items""#) => Place::Value(Field::Items),
                        (Place::Name, br#""metadata""#) => Place::Value(Field::Metadata),
                        (Place::Name, _) => Place::Value(Field::Other),
                        (Place::Value(Field::Metadata), _) => {
                            self.meta = value.parse()?;
                            Place::Name
                        }
                        _ => Place::Name,
                    };
                    continue;
                }
            };
            buffer.advance(1);
            self.place = entered;
            if entered == Place::Done {
                return Ok(Some(self.meta.end()));
            }
        }
    }
}

fn take_value(buffer: &mut BytesMut) -> Result<Option<Bytes>, ClusterError> {
    let mut values = serde_json::Deserializer::from_slice(buffer).into_iter::<IgnoredAny>();
    let (value, end) = (values.next(), values.byte_offset());
    // A number that the buffer cuts short reads as complete or as malformed, so wait for what follows it.
    let may_go_on = buffer.last().is_some_and(|byte| b"0123456789+-.eE".contains(byte));
    match value {
        Some(Ok(_)) if end < buffer.len() || !may_go_on => Ok(Some(buffer.split_to(end).freeze())),
        Some(Err(error)) if !error.is_eof() && !may_go_on => Err(ClusterError::garbled(error)),
        _ => Ok(None),
    }
}

/// One event a line.
#[derive(Default)]
pub struct Watch {
    /// The buffer holds no line break before this.
    searched: usize,
}

impl Watch {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Watched>, ClusterError> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let Some(offset) = memchr::memchr(b'\n', &buffer[self.searched..]) else {
            self.searched = buffer.len();
            return Ok(None);
        };
        let line = buffer.split_to(std::mem::take(&mut self.searched) + offset + 1).freeze();
        let Event { r#type, object } = serde_json::from_slice(&line).map_err(ClusterError::garbled)?;
        event(r#type, Raw { encoding: Encoding::Json, bytes: line.slice_ref(object.get().as_bytes()) }).map(Some)
    }
}
