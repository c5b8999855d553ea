//! JSON values one after another. The outermost is walked by hand, so that a List is never held whole.

use serde_json::value::RawValue;

use super::{
    InputError, Origin,
    document::{Documents, Fields},
    entry::without_position,
    source::Text,
};

/// etcd stores no object over 1.5 MiB, which leaves room for any indentation.
const LARGEST_VALUE: usize = 16 << 20;

enum Stop {
    /// The text ended inside a value.
    Unfinished,
    Fault(InputError),
}

impl From<InputError> for Stop {
    fn from(error: InputError) -> Self {
        Self::Fault(error)
    }
}

struct Parser {
    text: Text,
    file: Origin,
}

pub fn read(text: Text, documents: &mut Documents) -> Result<(), InputError> {
    let mut parser = Parser { text, file: documents.file().clone() };
    while parser.peek()?.is_some() {
        let line = parser.text.line;
        match parser.document(documents) {
            Ok(()) => {}
            Err(Stop::Unfinished) => return documents.breaks_off(line),
            Err(Stop::Fault(error)) => return Err(error),
        }
    }
    if parser.text.truncated { documents.breaks_off(parser.text.line) } else { Ok(()) }
}

impl Parser {
    fn fault(&self, cause: impl std::fmt::Display) -> InputError {
        self.file.at(self.text.line).fault(cause)
    }

    fn peek(&mut self) -> Result<Option<u8>, InputError> {
        self.text.peek().map_err(|error| self.fault(error))
    }

    fn skip(&mut self, wanted: u8) -> Result<bool, Stop> {
        let found = self.peek()?.ok_or(Stop::Unfinished)? == wanted;
        self.text.consume(found.into());
        Ok(found)
    }

    fn require(&mut self, wanted: u8, what: &str) -> Result<(), Stop> {
        if self.skip(wanted)? {
            Ok(())
        } else {
            Err(self.fault(format_args!("not valid JSON: expected {what}")).into())
        }
    }

    /// Calls `member` for each member of an array or object that has been opened.
    fn members(&mut self, close: u8, mut member: impl FnMut(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        if self.skip(close)? {
            return Ok(());
        }
        loop {
            member(self)?;
            if self.skip(close)? {
                return Ok(());
            }
            self.require(b',', "a comma or a closing bracket")?;
        }
    }

    fn document(&mut self, documents: &mut Documents) -> Result<(), Stop> {
        if self.skip(b'[')? { self.members(b']', |parser| parser.object(documents)) } else { self.object(documents) }
    }

    fn object(&mut self, documents: &mut Documents) -> Result<(), Stop> {
        self.require(b'{', "an object")?;
        let (line, mut fields, mut size) = (self.text.line, Fields::default(), 0);
        self.members(b'}', |parser| {
            let name = parser.value()?;
            let name: String = serde_json::from_str(name.get())
                .map_err(|_| parser.fault("not valid JSON: expected a field's name in quotes"))?;
            parser.require(b':', "a colon")?;
            if name == "items" && parser.skip(b'[')? {
                fields.has_items = true;
                return parser.members(b']', |parser| {
                    parser.peek()?;
                    Ok(documents.item(parser.text.line, &fields, parser.value()?)?)
                });
            }
            let value = parser.value()?;
            size += name.len() + value.get().len() + 1;
            fields.values.insert(name, value);
            if size > LARGEST_VALUE { Err(parser.too_large()) } else { Ok(()) }
        })?;
        Ok(documents.document(line, fields)?)
    }

    fn too_large(&self) -> Stop {
        self.fault(format_args!("an object is larger than {} MiB", LARGEST_VALUE >> 20)).into()
    }

    fn value(&mut self) -> Result<Box<RawValue>, Stop> {
        self.peek()?;
        loop {
            let held = self.text.held();
            let mut values = serde_json::Deserializer::from_slice(held).into_iter::<Box<RawValue>>();
            let (value, end) = (values.next(), values.byte_offset());
            // Whatever reaches the end of the buffer may go on: a number reads as complete, or as malformed.
            match value {
                Some(Ok(value)) if end < held.len() => {
                    self.text.consume(end);
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() && !is_cut_number(&error, held) => {
                    let line = self.text.line + (error.line() as u64).saturating_sub(1);
                    return Err(self
                        .file
                        .at(line)
                        .fault(format!("not valid JSON: {}", without_position(&error)))
                        .into());
                }
                _ if held.len() > LARGEST_VALUE => return Err(self.too_large()),
                _ => {}
            }
            if !self.text.read_more().map_err(|error| self.fault(error))? {
                return Err(Stop::Unfinished);
            }
        }
    }
}

fn is_cut_number(error: &serde_json::Error, text: &[u8]) -> bool {
    let mut lines_backward = text.rsplit(|byte| *byte == b'\n');
    let last = lines_backward.next().unwrap_or_default();
    let in_number = last.last().is_some_and(|byte| b"+-.eE".contains(byte));
    in_number && error.column() >= last.len() && error.line() == 1 + lines_backward.count()
}
