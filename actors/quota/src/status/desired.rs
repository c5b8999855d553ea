//! The status that one quota should have, and the patch that gets it there.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{
    Resources, Timestamp,
    views::quota::{CHARGES_ANNOTATION, Charges, Figure, Figures, Quota},
};
use headroom_runtime::{Change, Desired};
use serde_json::{Map, json};

use crate::{charge, ledger::Role, patch};

/// The charged pods that the figures include, each with its charge's expiry: a later pod may have the same name.
pub type Counted = BTreeMap<String, Timestamp>;

/// The figures that are ours to write. An orphaned quota keeps its last share, as any other would be a guess.
pub fn owned(role: Role) -> impl Iterator<Item = Figure> {
    let owns = move |figure: &Figure| match role {
        Role::Duplicate => false,
        Role::Orphaned => *figure != Figure::Runtime,
        Role::Root | Role::BuiltIn | Role::Member => true,
    };
    Figure::ALL.into_iter().filter(owns)
}

pub struct Status {
    pub figures: Arc<Figures>,
    pub role: Role,
    /// False where another writer has the figures. Then only our own list of charges is kept up.
    pub publishes: bool,
    /// Whether webhooks write to `child-request` too.
    pub charging: bool,
    pub counted: Counted,
    pub now: Timestamp,
}

impl Status {
    /// From the newest stored list, so that a charge made since this status was decided is kept.
    fn charges(&self, stored: &Quota) -> Charges {
        let seen = &self.figures[Figure::ChildRequest];
        let expiry = |pod: &str| stored.charges.pods.get(pod).map(|charge| &charge.expires);
        if self.publishes || covers(&stored.stored[Figure::ChildRequest], seen) {
            return charge::outstanding(&stored.charges, seen, self.now, |pod| self.counted.get(pod) == expiry(pod));
        }
        // The other writer has yet to count what we have, and until then only the list accounts for those pods.
        let unexpired = charge::outstanding(&stored.charges, seen, self.now, |_| false);
        Charges { total: stored.charges.total.clone(), ..unexpired }
    }
}

fn covers(stored: &Resources, seen: &Resources) -> bool {
    seen.iter().all(|(name, amount)| stored.amount(name) >= amount)
}

impl Desired for Status {
    type View = Quota;

    fn change(&self, stored: Option<&Quota>) -> Option<Change> {
        let stored = stored?;
        let charges = self.charges(stored);
        let (mut body, mut annotations, mut touches_charge) = (Map::new(), Map::new(), false);
        for figure in owned(self.role).filter(|_| self.publishes) {
            let wanted = if figure == Figure::ChildRequest { &charges.total } else { &self.figures[figure] };
            let unreadable = figure.annotation().is_some_and(|annotation| stored.problem(annotation).is_some());
            if *wanted == stored.stored[figure] && !unreadable {
                continue;
            }
            touches_charge |= figure == Figure::ChildRequest && self.charging;
            match figure.annotation() {
                Some(annotation) => annotations.insert(annotation.into(), json!(wanted).to_string().into()),
                None => body
                    .insert("status".into(), json!({"used": patch::replacing(Some(&stored.stored[figure]), wanted)})),
            };
        }
        let listed = !stored.charges.pods.is_empty();
        if (listed && charges != stored.charges) || stored.problem(CHARGES_ANNOTATION).is_some() {
            annotations.insert(CHARGES_ANNOTATION.into(), charge::annotation(&charges));
            touches_charge = true;
        }
        if !annotations.is_empty() {
            body.insert("metadata".into(), json!({"annotations": annotations}));
        }
        // The CRD has no status subresource, so one patch carries both.
        let change = (!body.is_empty()).then(|| Change::patch(body.into()))?;
        Some(if touches_charge { change.if_unchanged() } else { change })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{
        charge::PendingCharges,
        fixtures::{cores, quota, view},
    };

    const CHILD_REQUEST: &str = "quota.scheduling.koordinator.sh/child-request";

    fn status(figure: Figure, count: i64) -> Status {
        let mut figures = Figures::default();
        figures[figure] = cores(count);
        let (counted, now) = (Counted::new(), Timestamp::UNIX_EPOCH);
        Status { figures: figures.into(), role: Role::Member, publishes: true, charging: true, counted, now }
    }

    fn annotated(annotations: Value) -> Quota {
        view(&json!({"metadata": {"name": "team", "annotations": annotations}}))
    }

    fn patch(status: &Status, stored: &Quota) -> Option<Value> {
        status.change(Some(stored))?.write()?.body().cloned()
    }

    /// A pod of three cores has just been admitted to an empty quota.
    fn charged() -> (Quota, Counted) {
        let mut charges = PendingCharges::of(&quota("team", "", 0, 10), Timestamp::UNIX_EPOCH);
        charges.add(&"n/p".into(), &cores(3));
        let quota = annotated(charges.annotations());
        let counted = quota.charges.pods.iter().map(|(pod, charge)| (pod.clone(), charge.expires)).collect();
        (quota, counted)
    }

    #[test]
    fn another_spelling_of_the_same_amounts_is_not_rewritten() {
        let stored = annotated(json!({CHILD_REQUEST: r#"{"cpu": "2000m", "memory": "0"}"#}));
        assert_eq!(patch(&status(Figure::ChildRequest, 2), &stored), None);
    }

    #[test]
    fn a_resource_that_is_no_longer_used_is_removed() {
        let stored = view(&json!({"status": {"used": {"cpu": "1", "memory": "1Gi"}}}));
        let expected = json!({"status": {"used": {"cpu": "2", "memory": null}}});
        assert_eq!(patch(&status(Figure::Used, 2), &stored), Some(expected));
    }

    #[test]
    fn a_figure_that_does_not_parse_is_replaced() {
        let status = Status { figures: Arc::default(), ..status(Figure::Used, 1) };
        let expected = json!({"metadata": {"annotations": {CHILD_REQUEST: "{}"}}});
        assert_eq!(patch(&status, &annotated(json!({CHILD_REQUEST: "{"}))), Some(expected));
    }

    #[test]
    fn a_quota_that_is_adrift_keeps_its_stored_share() {
        let status = Status { role: Role::Orphaned, ..status(Figure::Runtime, 1) };
        assert_eq!(patch(&status, &annotated(json!({}))), None);
    }

    #[test]
    fn a_status_write_keeps_a_charge_until_its_pod_is_counted_or_it_expires() {
        let (stored, counted) = charged();
        let written = patch(&status(Figure::ChildRequest, 2), &stored).unwrap();
        let other_pods = annotated(written["metadata"]["annotations"].clone());
        assert_eq!((&other_pods.stored[Figure::ChildRequest], other_pods.charges.pods.len()), (&cores(5), 1));

        let only_the_list = json!({"metadata": {"annotations": {CHARGES_ANNOTATION: null}}});
        assert_eq!(patch(&Status { counted, ..status(Figure::ChildRequest, 3) }, &stored), Some(only_the_list));

        let late = Status { now: Timestamp::UNIX_EPOCH + charge::LIFETIME, ..status(Figure::ChildRequest, 2) };
        let released = json!({CHARGES_ANNOTATION: null, CHILD_REQUEST: r#"{"cpu":"2"}"#});
        assert_eq!(patch(&late, &stored), Some(json!({"metadata": {"annotations": released}})));
    }

    #[test]
    fn an_observer_ends_a_charge_only_once_the_other_writer_has_counted_the_pod() {
        let (mut stored, counted) = charged();
        let status = Status { publishes: false, counted, ..status(Figure::ChildRequest, 3) };
        assert_eq!(patch(&status, &stored), Some(json!({"metadata": {"annotations": {CHARGES_ANNOTATION: null}}})));
        stored.stored[Figure::ChildRequest] = Resources::default();
        assert_eq!(patch(&status, &stored), None);
    }
}
