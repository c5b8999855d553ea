//! An object under edit. What no rule looks at stays as the bytes that came, and the patch holds only what changed.

mod diff;
mod json;

use std::ops::{Deref, DerefMut};

use json::Plan::{self, Only, Whole};
pub use json::{Fields, Json};

const CONTAINER: Plan = Only(&[("name", Whole), ("resources", Whole)]);
/// What the rules read of every pod.
const FIRST_PASS: Plan = Only(&[
    ("metadata", Only(&[("labels", Whole), ("annotations", Only(&[]))])),
    ("spec", Only(&[("containers", CONTAINER), ("initContainers", CONTAINER)])),
]);

/// Dereferences to the edited object.
#[derive(Debug)]
pub struct PatchBuilder<'a> {
    original: Json<'a>,
    /// Copied on the first edit, which most pods never get.
    edited: Option<Json<'a>>,
}

impl<'a> PatchBuilder<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        let original = Json::parse(text, FIRST_PASS)?;
        if original.fields().is_none() {
            return Err(serde::de::Error::custom("expected a JSON object"));
        }
        Ok(Self { original, edited: None })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.text(&["metadata", "labels", key])
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.text(&["metadata", "annotations", key])
    }

    pub fn set_label(&mut self, key: &str, value: &str) {
        self.set(&["metadata", "labels", key], value);
    }

    pub fn set_annotation(&mut self, key: &str, value: &str) {
        self.set(&["metadata", "annotations", key], value);
    }

    /// The edits as the text of a JSON Patch, if there are any.
    pub fn json_patch(&self) -> Option<String> {
        let operations = diff::json_patch(&self.original, self.edited.as_ref()?);
        serde_json::to_string(&operations).ok().filter(|_| !operations.is_empty())
    }

    /// The edits as a JSON merge patch, if there are any.
    pub fn merge_patch(&self) -> Option<Json<'a>> {
        let edited = self.edited.as_ref().filter(|edited| **edited != self.original)?;
        Some(diff::merge_patch(Some(&self.original), Some(edited)))
    }
}

impl<'a> Deref for PatchBuilder<'a> {
    type Target = Json<'a>;

    fn deref(&self) -> &Json<'a> {
        self.edited.as_ref().unwrap_or(&self.original)
    }
}

impl DerefMut for PatchBuilder<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.edited.get_or_insert_with(|| self.original.clone())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn patch_of(draft: &PatchBuilder) -> Value {
        serde_json::from_str(&draft.json_patch().unwrap()).unwrap()
    }

    #[test]
    fn reading_a_field_or_setting_it_to_its_value_is_no_change() {
        let mut draft =
            PatchBuilder::parse(r#"{"metadata": {"labels": {"a": "b"}}, "spec": {"dns": {"x": "\u0079"}}}"#).unwrap();
        assert_eq!(draft.text(&["spec", "dns", "x"]), Some("y"));
        draft.set(&["spec", "dns", "x"], "y");
        draft.set_label("a", "b");
        assert_eq!((draft.json_patch(), draft.merge_patch()), (None, None));
    }

    #[test]
    fn a_patch_names_only_the_changed_field_with_its_slashes_escaped() {
        let mut draft = PatchBuilder::parse(r#"{"metadata": {"labels": {"a": "b"}, "novel": 1e999}}"#).unwrap();
        draft.set_label("x.io/~y", "z");
        draft.set_annotation("k", "v");
        let annotations = json!({"op": "add", "path": "/metadata/annotations", "value": {"k": "v"}});
        let label = json!({"op": "add", "path": "/metadata/labels/x.io~1~0y", "value": "z"});
        assert_eq!(patch_of(&draft), json!([annotations, label]));
    }

    #[test]
    fn an_item_put_in_front_of_a_list_is_one_operation() {
        let mut draft = PatchBuilder::parse(r#"{"list": [{"n": 1}, {"n": 2}]}"#).unwrap();
        draft.get_mut(&["list"]).and_then(Json::items_mut).unwrap().insert(0, json!({"n": 0}).into());
        assert_eq!(patch_of(&draft), json!([{"op": "add", "path": "/list/0", "value": {"n": 0}}]));
    }

    /// No nulls, which a merge patch cannot write.
    fn any_object() -> impl Strategy<Value = Value> {
        let object = |values| prop::collection::btree_map("[ab/~]", values, 0..4).prop_map(Value::from_iter);
        let leaf = prop_oneof![(0..2).prop_map(Value::from), "[x\"]".prop_map(Value::from)];
        let value = leaf.prop_recursive(3, 24, 4, move |inner| {
            prop_oneof![prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from), object(inner)]
        });
        object(value.boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn either_patch_turns_the_original_into_the_edited_object(before in any_object(), after in any_object()) {
            let text = before.to_string();
            let mut draft = PatchBuilder::parse(&text).unwrap();
            draft.set(&[], after.clone());
            let (mut patched, mut merged) = (before.clone(), before);
            if let Some(operations) = draft.json_patch() {
                json_patch::patch(&mut patched, &serde_json::from_str::<json_patch::Patch>(&operations).unwrap()).unwrap();
            }
            if let Some(patch) = draft.merge_patch() {
                json_patch::merge(&mut merged, &serde_json::to_value(patch).unwrap());
            }
            prop_assert_eq!(&patched, &after);
            prop_assert_eq!(&merged, &after);
        }
    }
}
