//! The three built-in quotas, which koord-scheduler creates where it runs.

use headroom_model::views::quota::{IS_PARENT_LABEL, LENDS_LABEL, Quota};
use headroom_runtime::{Change, Desired};
use serde_json::json;

pub struct BuiltIn {
    pub is_root: bool,
}

impl Desired for BuiltIn {
    type View = Quota;

    fn change(&self, stored: Option<&Quota>) -> Option<Change> {
        let unlimited = (i64::MAX / 5).to_string();
        stored.is_none().then(|| {
            Change::create(match self.is_root {
                true => json!({"metadata": {"labels": {IS_PARENT_LABEL: "true", LENDS_LABEL: "false"}}, "spec": {}}),
                false => json!({"spec": {"max": {"cpu": unlimited, "memory": unlimited}}}),
            })
        })
    }
}
