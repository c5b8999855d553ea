//! What admission changes in a new pod, and the profile behind each change.

use std::sync::Arc;

use headroom_model::views::colocation_profile::ColocationProfile;
use serde::Serialize;
use serde_json::Value;

use crate::{
    commands::admit::Admission,
    difference::{Difference, differences_by_name},
};

#[derive(Serialize)]
pub struct Rewrite {
    pub refusal: Option<String>,
    /// What kubectl would print.
    pub warnings: Vec<String>,
    pub changes: Vec<Change>,
    /// As it would be stored, without the API server's defaults that no profile depends on.
    pub pod: Value,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub difference: Difference,
    /// `None` for what the webhook does whatever the profiles.
    pub profile: Option<String>,
}

impl Rewrite {
    /// Also returns the profiles that select the pod.
    pub fn of(admission: &Admission, template: &Value) -> (Self, Vec<Arc<ColocationProfile>>) {
        let outcome = admission.create(template);
        let profiles = admission.webhooks.selecting(&outcome.received);
        // The pod is admitted again with the first n profiles. A change belongs to the one from which on it stays.
        let with_first = |n: usize| {
            let pod = admission.webhooks.without(&profiles[n..], || admission.create(template).pod);
            differences_by_name(&outcome.received, &pod)
        };
        let steps: Vec<_> = (0..profiles.len()).map(with_first).collect();
        let change = |difference: Difference| {
            let last_without = steps.iter().rposition(|step| !step.contains(&difference));
            Change { profile: last_without.map(|n| profiles[n].name.clone()), difference }
        };
        let changes = differences_by_name(&outcome.received, &outcome.pod).into_iter().map(change).collect();
        (Self { refusal: outcome.refusal, warnings: outcome.warnings, changes, pod: outcome.pod }, profiles)
    }
}
