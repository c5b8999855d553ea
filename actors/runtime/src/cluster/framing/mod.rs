//! Cuts lists and watches into single objects as their bytes arrive, so that no list is ever held whole.

mod json;
mod protobuf;

use bytes::{Bytes, BytesMut};
use headroom_model::{Encoding, ResourceVersion};

use super::{ClusterError, Raw, Watched};

/// Ten times what etcd stores by default, which leaves room for the growth from protobuf to JSON.
pub const LARGEST_OBJECT: usize = 16 << 20;

#[derive(Debug)]
pub enum ListPart {
    Item(Raw),
    /// `more` is the token for the next page, or empty.
    End {
        version: Option<ResourceVersion>,
        more: String,
    },
}

/// Takes one `T` off the front of the buffer, or returns `None` until more bytes have come.
pub type Framer<T> = Box<dyn FnMut(&mut BytesMut) -> Result<Option<T>, ClusterError> + Send>;

pub fn list(encoding: Encoding) -> Framer<ListPart> {
    match encoding {
        Encoding::Json => {
            let mut list = json::List::default();
            Box::new(move |buffer| list.next(buffer))
        }
        Encoding::Protobuf => {
            let mut list = protobuf::List::default();
            Box::new(move |buffer| list.next(buffer))
        }
    }
}

pub fn watch(encoding: Encoding) -> Framer<Watched> {
    match encoding {
        Encoding::Json => {
            let mut watch = json::Watch::default();
            Box::new(move |buffer| watch.next(buffer))
        }
        Encoding::Protobuf => Box::new(protobuf::next_event),
    }
}

/// A whole reply that holds one object.
pub fn object(encoding: Encoding, bytes: Bytes) -> Result<Raw, ClusterError> {
    let bytes = if encoding == Encoding::Protobuf { protobuf::unwrap(bytes)? } else { bytes };
    Ok(Raw { encoding, bytes })
}

/// The `Status` that the server sends in place of an object.
#[derive(Clone, PartialEq, prost::Message, serde::Deserialize)]
#[serde(default)]
pub struct Status {
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

impl Status {
    pub fn read(object: &Raw) -> Result<Self, ClusterError> {
        use headroom_model::wire;
        wire::read(object.encoding, &object.bytes, |text| serde_json::from_str(text), Some(wire::from_protobuf))
            .map_err(ClusterError::garbled)
    }
}

fn event(kind: &str, object: Raw) -> Result<Watched, ClusterError> {
    match kind {
        "ADDED" | "MODIFIED" => Ok(Watched::Applied(object)),
        "DELETED" => Ok(Watched::Deleted(object)),
        "BOOKMARK" => Ok(Watched::Bookmark(object)),
        "ERROR" => {
            let Status { message, code } = Status::read(&object)?;
            Err(ClusterError::refused(code.try_into().unwrap_or(500), message))
        }
        other => Err(ClusterError::garbled(format_args!("a watch event of type {other:?}"))),
    }
}

#[derive(Clone, PartialEq, prost::Message, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    r#continue: String,
}

impl ListMeta {
    fn end(&self) -> ListPart {
        ListPart::End { version: ResourceVersion::parse(&self.resource_version), more: self.r#continue.clone() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::encoding::bytes::encode;

    use super::*;

    fn field(tag: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
        let mut out = Vec::new();
        encode(tag, &value.as_ref().to_vec(), &mut out);
        out
    }

    fn enveloped(raw: Vec<u8>) -> Vec<u8> {
        [b"k8s\0".to_vec(), field(1, field(2, "PodList")), field(2, raw), field(3, ""), field(4, "")].concat()
    }

    /// Feeds `bytes` in pieces of `step`, and describes what comes out.
    fn cut<T: std::fmt::Debug>(mut framer: Framer<T>, bytes: &[u8], step: usize) -> Vec<String> {
        let (mut buffer, mut parts) = (BytesMut::new(), Vec::new());
        for piece in bytes.chunks(step) {
            buffer.extend_from_slice(piece);
            while let Some(part) = framer(&mut buffer).transpose() {
                parts.push(format!("{part:?}"));
                if part.is_err() {
                    return parts;
                }
            }
        }
        parts
    }

    fn assert_parts<T: std::fmt::Debug>(framer: impl Fn() -> Framer<T>, bytes: &[u8], wanted: &[&str]) {
        for step in 1..=bytes.len() {
            let parts = cut(framer(), bytes, step);
            assert_eq!(parts.len(), wanted.len(), "in pieces of {step}: {parts:?}");
            parts.iter().zip(wanted).for_each(|(part, wanted)| assert!(part.contains(wanted), "{part}"));
        }
    }

    #[test]
    fn a_json_list_yields_its_items_wherever_the_pieces_break() {
        let bytes = br#"{"kind":"L", "items": [ {"a":"]}\""} , {"items":[2]} ],"metadata":{"resourceVersion":"7"}}"#;
        assert_parts(|| list(Encoding::Json), bytes, &["]}", "[2]", "ResourceVersion(7)"]);
        let empty = br#"{"metadata":{"resourceVersion":"8","continue":"next"},"items":null}"#;
        assert_parts(|| list(Encoding::Json), empty, &["next"]);
    }

    #[test]
    fn a_protobuf_list_yields_its_items_wherever_the_pieces_break() {
        let bytes = enveloped([field(1, field(2, "7")), field(2, "first"), field(2, "x".repeat(200))].concat());
        assert_parts(|| list(Encoding::Protobuf), &bytes, &["first", "xxx", "ResourceVersion(7)"]);
    }

    #[test]
    fn a_watch_ends_with_the_error_that_the_server_sends() {
        let json = b"{\"type\":\"DELETED\",\"object\":{}}\n{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n";
        assert_parts(|| watch(Encoding::Json), json, &["Deleted", "code: 410"]);

        let frame = |kind: &str, object: Vec<u8>| {
            let event = [field(1, kind), field(2, field(1, enveloped(object)))].concat();
            [(event.len() as u32).to_be_bytes().to_vec(), event].concat()
        };
        let expired = prost::Message::encode_to_vec(&Status { message: "too old".into(), code: 410 });
        let protobuf = [frame("ADDED", b"pod".to_vec()), frame("ERROR", expired)].concat();
        assert_parts(|| watch(Encoding::Protobuf), &protobuf, &["pod", "too old"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damaged_bytes_give_the_same_objects_in_any_pieces(at in 0..60_usize, byte: u8, step in 1..20_usize) {
            let protobuf = enveloped([field(1, field(2, "7")), field(2, "a".repeat(20)), field(2, "b".repeat(20))].concat());
            let json = br#"{"metadata":{"resourceVersion":"7"},"items":[{"a":[1,2]},{"b":"c"}]}"#.to_vec();
            for (encoding, mut bytes) in [(Encoding::Protobuf, protobuf), (Encoding::Json, json)] {
                bytes[at] = byte;
                let good = |parts: Vec<String>| parts.into_iter().filter(|part| part.starts_with("Ok")).collect::<Vec<_>>();
                prop_assert_eq!(good(cut(list(encoding), &bytes, step)), good(cut(list(encoding), &bytes, bytes.len())));
                prop_assert_eq!(good(cut(watch(encoding), &bytes, step)), Vec::<String>::new());
            }
        }
    }
}
