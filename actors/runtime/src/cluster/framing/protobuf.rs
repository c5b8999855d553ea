//! Kubernetes' protobuf: four magic bytes, then an envelope whose field 2 is the object.

use bytes::{Buf, Bytes, BytesMut};
use headroom_model::Encoding;
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};

use super::{ClusterError, ListMeta, ListPart, Raw, Watched, event, object};

const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

pub fn unwrap(mut bytes: Bytes) -> Result<Bytes, ClusterError> {
    skip_magic(&mut bytes)?;
    Ok(Envelope::decode(bytes).map_err(ClusterError::garbled)?.raw)
}

fn skip_magic(bytes: &mut impl Buf) -> Result<(), ClusterError> {
    if !bytes.chunk().starts_with(MAGIC) {
        return Err(ClusterError::garbled("protobuf without Kubernetes' magic number"));
    }
    bytes.advance(MAGIC.len());
    Ok(())
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Start,
    Envelope,
    /// In the list, of which this many bytes are still to come.
    List(usize),
    Done,
}

/// Every field of the envelope and of a list is length-delimited, so both can be walked without their end in sight.
#[derive(Default)]
pub struct List {
    place: Place,
    meta: ListMeta,
}

impl List {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<ListPart>, ClusterError> {
        loop {
            let left = match self.place {
                Place::Start if buffer.len() < MAGIC.len() => return Ok(None),
                Place::Start => {
                    skip_magic(buffer)?;
                    self.place = Place::Envelope;
                    continue;
                }
                Place::List(0) => {
                    self.place = Place::Done;
                    return Ok(Some(self.meta.end()));
                }
                Place::Done => {
                    buffer.clear();
                    return Ok(None);
                }
                Place::Envelope => None,
                Place::List(left) => Some(left),
            };
            let Some(Header { tag, size, length }) = Header::peek(buffer)? else { return Ok(None) };
            if left.is_none() && tag == 2 {
                buffer.advance(size);
                self.place = Place::List(length);
                continue;
            }
            if buffer.len() - size < length {
                return Ok(None);
            }
            buffer.advance(size);
            let bytes = buffer.split_to(length).freeze();
            let Some(left) = left else { continue };
            let overrun = || ClusterError::garbled("an item overruns its list");
            self.place = Place::List(left.checked_sub(size + length).ok_or_else(overrun)?);
            match tag {
                1 => self.meta = ListMeta::decode(bytes).map_err(ClusterError::garbled)?,
                2 => return Ok(Some(ListPart::Item(Raw { encoding: Encoding::Protobuf, bytes }))),
                _ => {}
            }
        }
    }
}

/// The start of a length-delimited field.
struct Header {
    tag: u32,
    size: usize,
    length: usize,
}

impl Header {
    /// Two varints, of at most ten bytes each.
    const LONGEST: usize = 20;

    fn peek(buffer: &[u8]) -> Result<Option<Self>, ClusterError> {
        let varints = buffer.iter().take(Self::LONGEST).filter(|byte| **byte < 0x80).count();
        if varints < 2 && buffer.len() < Self::LONGEST {
            return Ok(None);
        }
        let mut rest = buffer;
        let (tag, WireType::LengthDelimited) = decode_key(&mut rest).map_err(ClusterError::garbled)? else {
            return Err(ClusterError::garbled("a list field of unknown shape"));
        };
        let length = decode_varint(&mut rest).map_err(ClusterError::garbled)?;
        Ok(Some(Self { tag, size: buffer.len() - rest.len(), length: length.try_into().unwrap_or(usize::MAX) }))
    }
}

/// A watch is a run of events, each behind its length as four big-endian bytes.
pub fn next_event(buffer: &mut BytesMut) -> Result<Option<Watched>, ClusterError> {
    #[derive(Message)]
    struct Event {
        #[prost(string, tag = "1")]
        kind: String,
        #[prost(message, required, tag = "2")]
        object: Embedded,
    }
    #[derive(Message)]
    struct Embedded {
        #[prost(bytes = "bytes", tag = "1")]
        raw: Bytes,
    }
    let Some((length, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if rest.len() < length {
        return Ok(None);
    }
    buffer.advance(size_of::<u32>());
    let frame = Event::decode(buffer.split_to(length).freeze()).map_err(ClusterError::garbled)?;
    event(&frame.kind, object(Encoding::Protobuf, frame.object.raw)?).map(Some)
}
