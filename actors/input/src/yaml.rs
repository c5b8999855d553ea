//! YAML documents. The text is read whole, but only one object at a time is ever a tree.

use std::{collections::BTreeMap, fmt, io::Read};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{
    InputError,
    document::{Documents, Fields, MOST_ITEMS},
    source::Text,
};

const LARGEST_FILE: usize = 512 << 20;

pub fn read(mut text: Text, documents: &mut Documents) -> Result<(), InputError> {
    let file = documents.file().clone();
    while text.read_more().map_err(|error| file.fault(error))? {
        if text.held().len() > LARGEST_FILE {
            return Err(file.fault(format_args!("YAML is limited to {} MiB; use -o json", LARGEST_FILE >> 20)));
        }
    }
    if text.truncated {
        return Err(file.fault("the gzip stream is cut off"));
    }
    // Size bounds the counts. The library's limits on nesting stay, and so does that on what aliases may expand to.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: LARGEST_FILE,
            max_nodes: LARGEST_FILE,
            max_documents: LARGEST_FILE,
            max_aliases: LARGEST_FILE,
            max_anchors: LARGEST_FILE,
            max_merge_keys: LARGEST_FILE,
            enforce_alias_anchor_ratio: false,
            max_total_scalar_bytes: LARGEST_FILE,
        },
    };
    let (indent, skipped_lines) = (" ".repeat(text.indent), text.line - 1);
    let mut whole = indent.as_bytes().chain(text.held());
    for document in serde_saphyr::read_with_options::<_, Spanned<Document>>(&mut whole, options) {
        let Spanned { value, referenced, .. } = document.map_err(|error| {
            let cause = error.without_snippet().render_with_formatter(&UserMessageFormatter);
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            let line = error.location().map_or(0, |place| place.line() + skipped_lines);
            file.at(line).fault(format_args!("not valid YAML: {cause}"))
        })?;
        let line = referenced.line() + skipped_lines;
        let Document::Object(fields, items) = value else {
            return Err(file.at(line).fault("this is plain text, and no JSON or YAML object; kubectl needs -o json"));
        };
        for Spanned { value: Json(item), referenced, .. } in items {
            documents.item(referenced.line() + skipped_lines, &fields, item)?;
        }
        documents.document(line, fields)?;
    }
    Ok(())
}

enum Document {
    Object(Fields, Vec<Spanned<Json>>),
    Prose,
}

/// They are held until their document ends, so their number is limited.
struct Items(Vec<Spanned<Json>>);

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Items {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of at most {MOST_ITEMS} items")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MOST_ITEMS {
                return Err(A::Error::invalid_length(MOST_ITEMS + 1, &self));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

struct Json(Box<RawValue>);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        to_raw_value(&Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor)
    }
}

struct DocumentVisitor;

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    /// serde's own error would have no line, and would quote the string, which may be the whole file.
    fn visit_str<E: Error>(self, _: &str) -> Result<Document, E> {
        Ok(Document::Prose)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let (mut values, mut items) = (BTreeMap::new(), None);
        while let Some(name) = map.next_key::<String>()? {
            if name == "items" {
                items = map.next_value::<Option<Items>>()?.map(|items| items.0);
            } else {
                values.insert(name, map.next_value::<Json>()?.0);
            }
        }
        Ok(Document::Object(Fields { values, has_items: items.is_some() }, items.unwrap_or_default()))
    }
}
