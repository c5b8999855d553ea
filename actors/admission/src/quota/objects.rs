//! The two ElasticQuota webhooks, and `/elasticQuota`.

use std::collections::BTreeMap;

use headroom_model::{
    Quantity,
    views::quota::{Figure, Quota, ROOT, WEIGHT_ANNOTATION, Wire},
    wire::Named,
};
use headroom_quota::rules::{self, Fault, Field, Rule};
use serde_json::{Value, json};

use super::Quotas;
use crate::{Admitted, Draft, Operation, Refusal, Request, Verdict};

/// One wrong key on a parent is a fault for each of its children.
const FAULTS_SHOWN: usize = 8;

/// With the amounts as written: a view's are rounded, and saturate.
type Amounts = BTreeMap<String, Quantity>;

impl Quotas {
    pub fn mutate(&self, request: &Request) -> Verdict {
        if request.operation != Operation::Create {
            return Ok(Admitted::default());
        }
        let (quota, mut draft) = (request.view::<Quota>()?, request.draft()?);
        let defaults = rules::defaults(&quota, self.tree().quotas()).map_err(|fault| refusal(&fault, request))?;
        defaults.labels.iter().for_each(|(label, value)| draft.set_label(label, value));
        if defaults.aligns_weight {
            let weight = aligned_weight(&draft).map_err(|error| Refusal::unreadable("the quota's weight", error))?;
            draft.set_annotation(WEIGHT_ANNOTATION, &json!(weight).to_string());
            if quota.shared_weight.is_none() && !request.dry_run {
                for (resource, amount) in &weight {
                    self.weights.with_label_values(&[quota.name.as_str(), resource]).set(amount.units() as f64);
                }
            }
        }
        Ok(draft.into())
    }

    pub fn validate(&self, request: &Request) -> Verdict {
        let identity = || request.old_object::<Named>().map(|old| old.metadata.identity());
        let unknown = |quota: &Quota| vec![Fault::name(quota, Rule::Unknown)];
        match request.operation {
            Operation::Create => {
                let (new, mut tree) = (incoming(request)?, self.tree());
                let faults = if tree.is_taken(&new.key) {
                    vec![Fault::name(&new, Rule::NameTaken(new.key.clone()))]
                } else {
                    tree.judge(&new, |quotas| rules::check_create(&new, quotas, self.gates))
                };
                conclude(request, faults, || tree.create(new))
            }
            Operation::Update => {
                let (old, new) = (request.old_view::<Quota>()?, request.view::<Quota>()?);
                if !rules::reshapes(&old, &new) {
                    return Ok(Admitted::default());
                }
                let (new, identity, mut tree) = (incoming(request)?, identity()?, self.tree());
                let faults = if tree.has_heard_of(&old.key) {
                    tree.judge(&new, |quotas| rules::check_update(&old, &new, quotas, &*self.census(), self.gates))
                } else {
                    unknown(&old)
                };
                conclude(request, faults, || tree.update(identity, new))
            }
            Operation::Delete => {
                let (old, identity, mut tree) = (request.old_view::<Quota>()?, identity()?, self.tree());
                let faults = if tree.has_heard_of(&old.key) {
                    tree.judge(&old, |quotas| rules::check_delete(&old, quotas, &*self.census()))
                } else {
                    unknown(&old)
                };
                conclude(request, faults, || tree.delete(identity))
            }
            Operation::Connect => Ok(Admitted::default()),
        }
    }

    /// The body of `/elasticQuota`.
    pub fn summary(&self) -> Value {
        let quotas: Vec<_> = self.tree().quotas().iter().cloned().collect();
        let mut details = serde_json::Map::new();
        let mut children = BTreeMap::from([(ROOT, Vec::new())]);
        for quota in &quotas {
            let (name, parent) = (quota.name.as_str(), quota.place.parent.as_deref());
            let detail = json!({
                "name": name, "parentName": parent.unwrap_or_default(), "isParent": quota.place.is_parent,
                "allowLentResource": quota.lends, "max": quota.max, "min": quota.min,
            });
            details.insert(name.into(), detail);
            children.entry(name).or_default();
            parent.into_iter().for_each(|parent| children.entry(parent).or_default().push(name));
        }
        json!({"quotaInfoMap": details, "quotaHierarchyInfo": children})
    }
}

/// With the zeros of `status.used`, which a view drops: max may not lose a strict resource that is listed there.
fn incoming(request: &Request) -> Result<Quota, Refusal> {
    let mut quota = request.view::<Quota>()?;
    quota.stored[Figure::Used] = request.object::<Wire>()?.status.used;
    Ok(quota)
}

fn aligned_weight(quota: &Draft) -> serde_json::Result<Amounts> {
    let given = quota.annotation(WEIGHT_ANNOTATION).filter(|text| !text.is_empty()).unwrap_or("null");
    let given = serde_json::from_str::<Option<Amounts>>(given)?.unwrap_or_default();
    let mut weight: Amounts = quota.read(&["spec", "max"])?.unwrap_or_default();
    weight.iter_mut().for_each(|(resource, amount)| *amount = given.get(resource).copied().unwrap_or(*amount));
    Ok(weight)
}

/// Refuses, or else makes the reservation and passes on the faults that are only warnings.
fn conclude(request: &Request, faults: Vec<Fault>, reserve: impl FnOnce()) -> Verdict {
    let (grave, mild): (Vec<_>, Vec<_>) = faults.into_iter().partition(Fault::refuses);
    let hidden = grave.len().saturating_sub(FAULTS_SHOWN);
    let rest = (hidden > 0).then(|| Refusal::because(format_args!("and {hidden} more")));
    Refusal::all(grave.iter().take(FAULTS_SHOWN).map(|fault| refusal(fault, request)).chain(rest))?;
    if !request.dry_run {
        reserve();
    }
    Ok(Admitted { warnings: mild.iter().map(|fault| refusal(fault, request).message).collect(), patch: None })
}

fn refusal(fault: &Fault, request: &Request) -> Refusal {
    // A view does not keep an annotation's text, but the request has it.
    if let (Field::Annotation(key), Ok(quota)) = (&fault.field, request.draft()) {
        return Refusal::annotation(key, quota.annotation(key), headroom_model::escaped(&fault.rule.to_string()));
    }
    Refusal::because(fault.reason())
}
