//! The difference between two states of an object, as a JSON Patch or a merge patch.

use std::fmt::Write;

use serde::Serialize;

use super::json::{Fields, Form, Json};

/// One operation of RFC 6902.
#[derive(Serialize)]
pub(super) struct Operation<'j, 'a> {
    op: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'j Json<'a>>,
}

pub(super) fn json_patch<'j, 'a>(before: &Json<'a>, after: &'j Json<'a>) -> Vec<Operation<'j, 'a>> {
    let mut walk = Walk { path: String::with_capacity(128), operations: Vec::new() };
    walk.compare(Some(before), Some(after));
    walk.operations
}

struct Walk<'j, 'a> {
    path: String,
    operations: Vec<Operation<'j, 'a>>,
}

impl<'j, 'a> Walk<'j, 'a> {
    fn compare(&mut self, before: Option<&Json<'a>>, after: Option<&'j Json<'a>>) {
        let op = match (before.map(Json::form), after.map(Json::form)) {
            (Some(Form::Object(before)), Some(Form::Object(after))) => return self.compare_objects(before, after),
            (Some(Form::List(before)), Some(Form::List(after))) => return self.compare_lists(before, after),
            (None, _) => "add",
            (_, None) => "remove",
            _ => "replace",
        };
        self.operations.push(Operation { op, path: self.path.clone(), value: after });
    }

    fn compare_objects(&mut self, before: &Fields<'a>, after: &'j Fields<'a>) {
        for (name, before, after) in changed_fields(before, after) {
            let parent = self.path.len();
            self.path.push('/');
            name.chars().for_each(|letter| match letter {
                '~' => self.path.push_str("~0"),
                '/' => self.path.push_str("~1"),
                _ => self.path.push(letter),
            });
            self.compare(before, after);
            self.path.truncate(parent);
        }
    }

    fn compare_lists(&mut self, before: &[Json<'a>], after: &'j [Json<'a>]) {
        // Without this, one item put in front would rewrite every item behind it.
        let same_tail = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
        let (before, after) = (&before[..before.len() - same_tail], &after[..after.len() - same_tail]);
        for index in (0..before.len().max(after.len())).filter(|index| before.get(*index) != after.get(*index)) {
            let parent = self.path.len();
            // Each removal moves the next item to be removed into the same place.
            let _ = write!(self.path, "/{}", index.min(after.len()));
            self.compare(before.get(index), after.get(index));
            self.path.truncate(parent);
        }
    }
}

/// RFC 7386, in which a list is replaced whole.
pub(super) fn merge_patch<'a>(before: Option<&Json<'a>>, after: Option<&Json<'a>>) -> Json<'a> {
    match (before.and_then(Json::fields), after.and_then(Json::fields)) {
        (Some(before), Some(after)) => changed_fields(before, after)
            .map(|(name, before, after)| (name.to_owned().into(), merge_patch(before, after)))
            .collect::<Fields>()
            .into(),
        _ => after.cloned().unwrap_or(Json::NULL),
    }
}

/// Walks both in step, in the order of their names.
fn changed_fields<'n, 'b: 'n, 'j: 'n, 'a>(
    before: &'b Fields<'a>,
    after: &'j Fields<'a>,
) -> impl Iterator<Item = (&'n str, Option<&'b Json<'a>>, Option<&'j Json<'a>>)> {
    let (mut before, mut after) = (before.iter().peekable(), after.iter().peekable());
    let fields = std::iter::from_fn(move || {
        let name: &str =
            before.peek().map(|(name, _)| *name).into_iter().chain(after.peek().map(|(name, _)| *name)).min()?;
        let before = before.next_if(|(next, _)| *next == name).map(|(_, value)| value);
        Some((name, before, after.next_if(|(next, _)| *next == name).map(|(_, value)| value)))
    });
    fields.filter(|(_, before, after)| before != after)
}
