//! JSON values one after another.

use headroom_model::json_stream::{Part, Splitter};

use super::{
    InputError,
    document::{Documents, Fields},
    source::Text,
};

/// etcd stores no object over 1.5 MiB, which leaves room for any indentation.
const LARGEST_OBJECT: usize = 16 << 20;

pub fn read(mut text: Text, documents: &mut Documents) -> Result<(), InputError> {
    let (file, mut splitter) = (documents.file().clone(), Splitter::default());
    let (mut fields, mut first_line, mut size) = (Fields::default(), 1, 0);
    while text.peek().map_err(|error| file.at(text.line).fault(error))?.is_some() {
        let (length, part) =
            splitter.step(text.held()).map_err(|error| file.at(text.line_at(error.offset)).fault(error))?;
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
        if size > LARGEST_OBJECT || length == 0 && text.held().len() > LARGEST_OBJECT {
            return Err(file
                .at(text.line)
                .fault(format_args!("an object is larger than {} MiB", LARGEST_OBJECT >> 20)));
        }
        text.consume(length);
        if length == 0 && !text.read_more().map_err(|error| file.at(text.line).fault(error))? {
            break;
        }
    }
    match splitter.is_between_values() {
        false => documents.breaks_off(first_line),
        true if text.truncated => documents.breaks_off(text.line),
        true => Ok(()),
    }
}
