//! The disagreements that last, as `/shadow` serves them and as the log has them at exit.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{Key, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::{Value, json};

/// One field of one object, with the values that it had when the disagreement was first logged.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disagreement {
    pub kind: &'static str,
    pub object: Key,
    pub controller: &'static str,
    pub since: Timestamp,
    pub field: String,
    /// koord-manager's value.
    pub stored: String,
    pub headroom: String,
    /// The documented difference that fits, if one does.
    pub explained_by: Option<&'static str>,
}

/// It outlives the reporter, and is empty in a process that is no shadow.
#[derive(Clone, Default)]
pub struct Summary(Arc<Mutex<Option<Totals>>>);

#[derive(Default)]
pub struct Totals {
    /// For each kind that is compared, the objects that disagree.
    pub objects: BTreeMap<&'static str, usize>,
    /// Those that have been described so far.
    pub described: BTreeMap<(&'static str, Key), Vec<Disagreement>>,
    /// How many have come to agree again.
    pub ended: u64,
}

impl Summary {
    pub fn lock(&self) -> parking_lot::MappedMutexGuard<'_, Totals> {
        MutexGuard::map(self.0.lock(), Option::get_or_insert_default)
    }

    pub fn to_json(&self) -> Option<Value> {
        let totals = self.0.lock();
        let totals = totals.as_ref()?;
        Some(json!({
            "summary": totals.sentence(), "objects": totals.objects, "ended": totals.ended,
            "disagreements": totals.described.values().flatten().collect::<Vec<_>>(),
        }))
    }
}

impl Totals {
    pub fn sentence(&self) -> String {
        if self.objects.is_empty() {
            return "nothing has been compared".into();
        }
        let kinds: Vec<_> = self.objects.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        let mut causes = BTreeMap::<_, usize>::new();
        for fields in self.described.values().filter(|fields| !fields.is_empty()) {
            let explanations: Option<Vec<_>> = fields.iter().map(|it| it.explained_by).collect();
            *causes.entry(explanations.map_or("unexplained", |all| all[0])).or_default() += 1;
        }
        let mut parts = vec![format!("objects that disagree: {}", kinds.join(", "))];
        parts.extend(causes.iter().map(|(cause, count)| format!("{cause}: {count}")));
        parts.push(format!("agreeing again: {}", self.ended));
        parts.join("; ")
    }
}
