//! JSON lists and watches.

use bytes::{Buf, BytesMut};
use headroom_model::{
    Encoding,
    json_stream::{Part, Splitter},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ClusterError, ListMeta, ListPart, Raw, Watched, event};

#[derive(Default)]
pub struct List {
    splitter: Splitter,
    meta: ListMeta,
}

impl List {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ClusterError> {
        loop {
            buffer.advance(buffer.len() - buffer.trim_ascii_start().len());
            match self.splitter.step(buffer).map_err(ClusterError::garbled)? {
                (0, _) => return Ok(None),
                (length, Some(Part::Item(_))) => {
                    return Ok(Some(ListPart::Item(Raw {
                        encoding: Encoding::Json,
                        bytes: buffer.split_to(length).freeze(),
                    })));
                }
                (length, Some(Part::End)) => {
                    buffer.advance(length);
                    return Ok(Some(self.meta.end()));
                }
                (length, part) => {
                    if let Some(Part::Field(name, value)) = part
                        && name == "metadata"
                    {
                        self.meta = serde_json::from_str(value.get()).map_err(ClusterError::garbled)?;
                    }
                    buffer.advance(length);
                }
            }
        }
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
