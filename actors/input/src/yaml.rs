//! YAML documents. The text is read whole, but only one object at a time is ever a tree.

use std::{collections::BTreeMap, fmt, io::Read};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{
    InputError, YamlValue,
    document::{Documents, Fields, MAX_ITEMS},
    source::Text,
};

const MAX_FILE_BYTES: usize = 512 << 20;

pub fn read(mut text: Text, documents: &mut Documents) -> Result<(), InputError> {
    let file = documents.file.clone();
    while text.read_more().map_err(|error| file.error(error))? {
        if text.buffered().len() > MAX_FILE_BYTES {
            return Err(file.error(format_args!("YAML is limited to {} MiB; use -o json", MAX_FILE_BYTES >> 20)));
        }
    }
    if text.truncated {
        return Err(file.error("the gzip stream is cut off"));
    }
    // The size limit already bounds these counts. The library's limits on nesting and alias expansion still apply.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: MAX_FILE_BYTES,
            max_nodes: MAX_FILE_BYTES,
            max_documents: MAX_FILE_BYTES,
            max_aliases: MAX_FILE_BYTES,
            max_anchors: MAX_FILE_BYTES,
            max_merge_keys: MAX_FILE_BYTES,
            enforce_alias_anchor_ratio: false,
            max_total_scalar_bytes: MAX_FILE_BYTES,
        },
    };
    let (indent, skipped_lines) = (" ".repeat(text.indent), text.line - 1);
    let mut whole = indent.as_bytes().chain(text.buffered());
    let error_at = |line: u64, cause: &str| {
        let written = text.buffered().split(|byte| *byte == b'\n').nth(line.saturating_sub(skipped_lines + 1) as usize);
        let has_no_break_space = written.is_some_and(|it| String::from_utf8_lossy(it).contains('\u{a0}'));
        let hint =
            if has_no_break_space { "; the line has a no-break space, which is not a space in YAML" } else { "" };
        file.at(line).error(format_args!("{cause}{hint}"))
    };
    for document in serde_saphyr::read_with_options::<_, Spanned<Document>>(&mut whole, options) {
        let Spanned { value, referenced, .. } = document.map_err(|error| {
            let cause = error.without_snippet().render_with_formatter(&UserMessageFormatter);
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            let line = error.location().map_or(0, |place| place.line() + skipped_lines);
            error_at(line, &format!("not valid YAML: {cause}"))
        })?;
        let line = referenced.line() + skipped_lines;
        let Document::Object(fields, items) = value else {
            return Err(error_at(line, "this is plain text, not a JSON or YAML object; kubectl needs -o json"));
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
    PlainText,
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
        write!(f, "a list of at most {MAX_ITEMS} items")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_ITEMS {
                return Err(A::Error::invalid_length(MAX_ITEMS + 1, &self));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

struct Json(Box<RawValue>);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        to_raw_value(&YamlValue::deserialize(deserializer)?.0).map(Self).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::PlainText)
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    /// serde's own error would have no line, and would quote the string, which may be the whole file.
    fn visit_str<E: Error>(self, _: &str) -> Result<Document, E> {
        Ok(Document::PlainText)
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
