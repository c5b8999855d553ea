//! An object being edited. The patch holds only what changed, so fields that Headroom does not know pass through.

use std::ops::{Deref, DerefMut};

use crate::{Json, json_patch};

/// Dereferences to the edited object.
#[derive(Debug)]
pub struct PatchBuilder<'a> {
    original: Json<'a>,
    /// Copied on the first edit, which most pods never get.
    edited: Option<Json<'a>>,
}

impl<'a> PatchBuilder<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        let original = Json::parse(text)?;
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
        let mut operations = Vec::new();
        json_patch::diff(String::new(), Some(&self.original), Some(self.edited.as_ref()?), &mut operations);
        serde_json::to_string(&operations).ok().filter(|_| !operations.is_empty())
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

    fn patch_of(builder: &PatchBuilder) -> Value {
        serde_json::from_str(&builder.json_patch().unwrap()).unwrap()
    }

    #[test]
    fn reading_a_field_or_setting_it_to_its_value_is_no_change() {
        let mut builder =
            PatchBuilder::parse(r#"{"metadata": {"labels": {"a": "b"}}, "spec": {"dns": {"x": "\u0079"}}}"#).unwrap();
        assert_eq!(builder.text(&["spec", "dns", "x"]), Some("y"));
        builder.set(&["spec", "dns", "x"], "y");
        builder.set_label("a", "b");
        assert_eq!(builder.json_patch(), None);
    }

    #[test]
    fn numbers_keep_their_spelling_when_they_move_and_any_nesting_is_read() {
        let (numbers, deep) = ("[1.10,1e999,123456789012345678901234567890]", "[".repeat(10_000) + &"]".repeat(10_000));
        let text = format!(r#"{{"metadata": {{"managedFields": {deep}}}, "from": {numbers}}}"#);
        let mut builder = PatchBuilder::parse(&text).unwrap();
        builder.set_label("a", "b");
        let mut moved = builder.remove(&["from"]).unwrap();
        assert_eq!(moved.items_mut().unwrap().len(), 3);
        builder.set(&["to"], moved);
        let patch = builder.json_patch().unwrap();
        assert!(patch.contains(numbers) && !patch.contains("managedFields"), "{patch}");
    }

    #[test]
    fn a_patch_names_only_the_changed_field_with_its_slashes_escaped() {
        let mut builder = PatchBuilder::parse(r#"{"metadata": {"labels": {"a": "b"}, "novel": 1e999}}"#).unwrap();
        builder.set_label("x.io/~y", "z");
        builder.set_annotation("k", "v");
        let annotations = json!({"op": "add", "path": "/metadata/annotations", "value": {"k": "v"}});
        let label = json!({"op": "add", "path": "/metadata/labels/x.io~1~0y", "value": "z"});
        assert_eq!(patch_of(&builder), json!([annotations, label]));
    }

    #[test]
    fn an_item_put_in_front_of_a_list_is_one_operation() {
        let mut builder = PatchBuilder::parse(r#"{"list": [{"n": 1}, {"n": 2}]}"#).unwrap();
        builder.get_mut(&["list"]).and_then(Json::items_mut).unwrap().insert(0, json!({"n": 0}).into());
        assert_eq!(patch_of(&builder), json!([{"op": "add", "path": "/list/0", "value": {"n": 0}}]));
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
            let mut builder = PatchBuilder::parse(&text).unwrap();
            builder.set(&[], after.clone());
            let (mut patched, mut merged) = (before.clone(), before);
            if let Some(operations) = builder.json_patch() {
                ::json_patch::patch(&mut patched, &serde_json::from_str::<::json_patch::Patch>(&operations).unwrap()).unwrap();
            }
            if let Some(patch) = crate::merge_patch::between(&merged, &after) {
                ::json_patch::merge(&mut merged, &patch);
            }
            prop_assert_eq!(&patched, &after);
            prop_assert_eq!(&merged, &after);
        }
    }
}
