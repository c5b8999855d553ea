//! Splits a stream of JSON objects into their outermost fields as the bytes arrive, and a field `items` into its items.
//! A List is therefore never held whole. The values themselves are left to serde.

use serde_json::value::RawValue;

#[derive(Debug)]
pub enum Part<'a> {
    /// The start of an outermost object.
    Begin,
    Field(String, &'a RawValue),
    /// The start of the array `items`.
    Items,
    Item(&'a RawValue),
    End,
}

#[derive(Debug, thiserror::Error)]
#[error("not valid JSON: {cause}")]
pub struct SyntaxError {
    /// The position in the text given to [`Splitter::step`].
    pub offset: usize,
    pub cause: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Inside {
    #[default]
    Nothing,
    /// An outermost array of objects.
    Array,
    Object,
    Items,
}

#[derive(Default)]
pub struct Splitter {
    inside: Inside,
    is_in_array: bool,
    /// Whether a member has just ended, so that a comma or a closing bracket comes next.
    after_member: bool,
    after_comma: bool,
}

impl Splitter {
    /// Whether the text so far ends between two outermost values.
    pub fn is_between_values(&self) -> bool {
        self.inside == Inside::Nothing
    }

    /// Parses the next token of `text`, which must not start with white space. Returns the number of bytes consumed,
    /// which is zero if more text is needed, and the part that they contain, if any.
    pub fn step<'a>(&mut self, text: &'a [u8]) -> Result<(usize, Option<Part<'a>>), SyntaxError> {
        let Some(&first) = text.first() else { return Ok((0, None)) };
        let expected = |offset, what| Err(SyntaxError { offset, cause: format!("expected {what}") });
        let (length, inside, part) = match (self.inside, first) {
            (_, b',') if self.after_member => {
                (self.after_member, self.after_comma) = (false, true);
                return Ok((1, None));
            }
            (Inside::Array, b']') if !self.after_comma => (1, Inside::Nothing, None),
            (Inside::Items, b']') if !self.after_comma => (1, Inside::Object, None),
            (Inside::Object, b'}') if !self.after_comma => {
                (1, if self.is_in_array { Inside::Array } else { Inside::Nothing }, Some(Part::End))
            }
            _ if self.after_member => return expected(0, "a comma or a closing bracket"),
            (Inside::Nothing, b'[') => (1, Inside::Array, None),
            (Inside::Nothing | Inside::Array, b'{') => (1, Inside::Object, Some(Part::Begin)),
            (Inside::Nothing | Inside::Array, _) => return expected(0, "an object"),
            (Inside::Items, _) => {
                let Some((item, end)) = value(text, 0)? else { return Ok((0, None)) };
                (end, Inside::Items, Some(Part::Item(item)))
            }
            (Inside::Object, b'"') => {
                let Some((name, end)) = value::<String>(text, 0)? else { return Ok((0, None)) };
                let skip_space = |from: usize| text.len() - text[from..].trim_ascii_start().len();
                let colon = skip_space(end);
                match text.get(colon) {
                    None => return Ok((0, None)),
                    Some(b':') => {}
                    Some(_) => return expected(colon, "a colon"),
                }
                let start = skip_space(colon + 1);
                if name == "items" && text.get(start) == Some(&b'[') {
                    (start + 1, Inside::Items, Some(Part::Items))
                } else {
                    let Some((value, end)) = value(text, start)? else { return Ok((0, None)) };
                    (end, Inside::Object, Some(Part::Field(name, value)))
                }
            }
            (Inside::Object, _) => return expected(0, "a field's name in quotes"),
        };
        let opens = matches!(part, Some(Part::Begin | Part::Items)) || self.inside == Inside::Nothing;
        self.is_in_array = inside == Inside::Array || self.is_in_array && inside != Inside::Nothing;
        (self.inside, self.after_member, self.after_comma) = (inside, !opens && inside != Inside::Nothing, false);
        Ok((length, part))
    }
}

/// The value at `start` and where it ends, or `None` if the text ends first.
fn value<'a, T: serde::Deserialize<'a>>(text: &'a [u8], start: usize) -> Result<Option<(T, usize)>, SyntaxError> {
    let rest = &text[start..];
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<T>();
    match values.next() {
        // A number that reaches the end of the text may go on.
        Some(Ok(value)) => Ok((values.byte_offset() < rest.len()).then(|| (value, start + values.byte_offset()))),
        Some(Err(error)) if !error.is_eof() => {
            let line_start: usize =
                rest.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1)).map(<[u8]>::len).sum();
            let offset = start + line_start + error.column();
            let is_cut_number = offset >= text.len() && text.last().is_some_and(|byte| b"+-.eE".contains(byte));
            let offset = offset.saturating_sub(1).clamp(start, text.len());
            if is_cut_number { Ok(None) } else { Err(SyntaxError { offset, cause: crate::json::cause(&error) }) }
        }
        _ => Ok(None),
    }
}
