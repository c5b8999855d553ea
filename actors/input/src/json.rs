//! Reads a stream of JSON documents.

use headroom_model::json_stream::{Part, Splitter};

use super::{
    InputError,
    document::{Documents, Fields},
    source::Text,
};

/// etcd stores no object over 1.5 MiB, which leaves room for any indentation.
const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Splits an object's text before `,"status":` without parsing it, and closes the first part with a brace. That part
/// is valid JSON only if the split was at the top level. The second part can have more fields than `status`.
pub fn split_at_status(object: &str) -> Option<(String, &str)> {
    let (head, tail) = object.split_at(memchr::memmem::find(object.as_bytes(), br#","status":"#)?);
    Some(([head, "}"].concat(), tail))
}

pub fn read(mut text: Text, documents: &mut Documents) -> Result<(), InputError> {
    let (file, mut splitter) = (documents.file.clone(), Splitter::default());
    let (mut fields, mut first_line, mut size) = (Fields::default(), 1, 0);
    while text.peek().map_err(|error| file.at(text.line).error(error))?.is_some() {
        let (length, part) =
            splitter.step(text.buffered()).map_err(|error| file.at(text.line_at(error.offset)).error(error))?;
        match part {
            Some(Part::Begin) => (first_line, size) = (text.line, 0),
            Some(Part::Field(name, value)) => {
                size += length;
                fields.values.insert(name, value.to_owned());
            }
            Some(Part::Items) => fields.has_items = true,
            Some(Part::Item(item)) => documents.item(text.line, &fields, item.to_owned())?,
            Some(Part::End) => documents.document(first_line, std::mem::take(&mut fields))?,
            None => {}
        }
        if size > MAX_OBJECT_BYTES || length == 0 && text.buffered().len() > MAX_OBJECT_BYTES {
            let limit = MAX_OBJECT_BYTES >> 20;
            return Err(file.at(text.line).error(format_args!("an object is larger than {limit} MiB")));
        }
        text.consume(length);
        if length == 0 && !text.read_more().map_err(|error| file.at(text.line).error(error))? {
            break;
        }
    }
    match splitter.is_between_values() {
        false => documents.truncated_at(first_line),
        true if text.truncated => documents.truncated_at(text.line),
        true => Ok(()),
    }
}
