//! What a new or updated pod asks of its quota, and whether that fits.

use std::fmt::Display;

use headroom_model::{
    Key, ResourceVersion, Resources,
    gates::{Gate, Gates},
    names::{self, CPU},
    views::{
        pod::Wire as Pod,
        quota::{ADMISSION_ANNOTATION, Figure, Quota},
    },
};
use headroom_quota::charge::{self, PendingCharges};

use crate::Refusal;

/// A quota whose max has none of these is never charged.
const CHARGEABLE: [&str; 14] = [
    CPU,
    names::MEMORY,
    "ephemeral-storage",
    "requests.cpu",
    "requests.memory",
    "requests.ephemeral-storage",
    names::BATCH_CPU,
    names::BATCH_MEMORY,
    names::MID_CPU,
    names::MID_MEMORY,
    names::GPU,
    names::GPU_SHARED,
    names::GPU_MEMORY_RATIO,
    "nvidia.com/gpu",
];

#[derive(Clone)]
pub struct Claim {
    /// See [`charge::name`].
    pod: Key,
    requests: Resources,
    /// The charges of other pods whose writes are known to have failed.
    pub failed: Vec<String>,
}

impl Claim {
    /// `charged` is the pod before an update, if it counts in the same quota already.
    pub fn new(
        key: &Key,
        base: Option<ResourceVersion>,
        pod: &Pod,
        charged: Option<&Pod>,
        gates: Gates,
    ) -> Result<Self, Refusal> {
        let replaces =
            gates.is_on(Gate::ElasticQuotaEvaluationTransformPod) && gates.is_on(Gate::ReplaceResourcesTransformer);
        let requests_of = |pod: &Pod| {
            let replacements = pod.metadata.annotation(names::REPLACE_RESOURCES_ANNOTATION).filter(|_| replaces);
            pod.spec.counted_requests(replacements.unwrap_or_default()).map_err(unreadable)
        };
        let mut requests = requests_of(pod)?;
        requests.combine(&charged.map(requests_of).transpose()?.unwrap_or_default(), i64::saturating_sub);
        requests.retain(|_, amount| amount > 0);
        Ok(Self { pod: charge::name(key, base), requests, failed: Vec::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The requests that `quota` counts. A pod with none needs no charge.
    pub fn counted_by(&self, quota: &Quota) -> Resources {
        let is_charged = CHARGEABLE.iter().any(|name| quota.max.get(name).is_some());
        let mut counted = self.requests.clone();
        counted.retain(|name, _| is_charged && quota.max.get(name).is_some());
        counted
    }

    /// Adds the pod to the pending charges if it fits.
    pub fn add_to(&self, charges: &mut PendingCharges, quota: &Quota) -> Result<(), Refusal> {
        let mut needed = [Figure::ChildRequest.annotation(), Some(ADMISSION_ANNOTATION)].into_iter().flatten();
        if let Some(problem) = needed.find_map(|annotation| quota.problem(annotation)) {
            return Err(cannot_charge(&quota.key, problem));
        }
        let (limit, source) = match &quota.admission {
            Some(admission) if !admission.is_empty() => (admission, ADMISSION_ANNOTATION),
            _ => (&quota.max, "spec.max"),
        };
        let (requests, charged) = (self.counted_by(quota), charges.charged(&self.pod));
        Refusal::all(requests.iter().filter_map(|(name, asked)| {
            let (charged, most) = (charged.amount(name), limit.get(name)?);
            (charged.saturating_add(asked) > most).then(|| {
                let [asked, charged, most] = [asked, charged, most].map(|amount| Resources::quantity_of(name, amount));
                let rule = format_args!(
                    "exceeded quota {}, which is charged {charged} of the {most} in its {source}",
                    quota.key
                );
                Refusal::field(format_args!("the pod's total of resources.requests[{name}]"), asked, rule)
            })
        }))?;
        charges.add(&self.pod, &requests);
        Ok(())
    }
}

pub fn cannot_charge(quota: &Key, cause: impl Display) -> Refusal {
    Refusal::because(format_args!("its quota {quota} cannot be charged: {cause}"))
}

fn unreadable(error: impl Display) -> Refusal {
    Refusal::unreadable("the pod's requests", error)
}
