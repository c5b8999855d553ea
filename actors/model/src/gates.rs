//! koord-manager's feature gates.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Alpha,
    Beta,
    /// Not one of koord-manager's, so `AllAlpha` leaves it off.
    Headroom,
}

macro_rules! gates {
    ($($stage:ident, on: $default:literal { $($gate:ident)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Gate { $($($gate,)*)* }

        /// In the order of the variants.
        const TABLE: &[(&str, Stage, bool)] = &[$($((stringify!($gate), Stage::$stage, $default),)*)*];
    };
}

gates! {
    Beta, on: true {
        WebhookFramework PodMutatingWebhook PodValidatingWebhook ElasticMutatingWebhook ElasticValidatingWebhook
    }
    Beta, on: false { DisablePVCReservation }
    Alpha, on: false {
        NodeMutatingWebhook NodeValidatingWebhook ConfigMapValidatingWebhook ReservationMutatingWebhook
        ColocationProfileSkipMutatingResources ColocationProfileSkipValidatingPriority ColocationProfileController
        MultiQuotaTree DisableDefaultQuota SupportParentQuotaSubmitPod
        ElasticQuotaGuaranteeUsage ElasticQuotaEnableUpdateResourceKey EnableQuotaAdmission
        ElasticQuotaEvaluationTransformPod ReplaceResourcesTransformer
        ValidatePodDeviceResource EnablePodEnhancedValidator EnableSyncGPUSharedResource
        ElasticQuotaIgnorePodOverhead PriorityTransformer PreemptionPolicyTransformer
        EnableQuotaAdmissionOnUpdate DisableExtendedResourceSpec DisableDeviceResourceSpec
    }
    Headroom, on: false { QuotaSchedulingGate }
}

const GROUPS: [(&str, Stage); 2] = [("AllAlpha", Stage::Alpha), ("AllBeta", Stage::Beta)];

/// Which gates are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gates([bool; TABLE.len()]);

impl Gates {
    /// Every name that can be set, the groups included.
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLE.iter().map(|(name, ..)| *name).chain(GROUPS.map(|(name, _)| name))
    }

    /// A gate's own setting wins over its group's, and that over its default. Unknown names have no effect.
    pub fn new(set: &BTreeMap<String, bool>) -> Self {
        Self(std::array::from_fn(|index| {
            let (name, stage, default) = TABLE[index];
            let group = GROUPS.iter().find(|(_, of)| *of == stage).and_then(|(group, _)| set.get(*group));
            *set.get(name).or(group).unwrap_or(&default)
        }))
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.0[gate as usize]
    }

    pub fn with(mut self, gate: Gate, on: bool) -> Self {
        self.0[gate as usize] = on;
        self
    }
}

impl Default for Gates {
    fn default() -> Self {
        Self::new(&BTreeMap::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_gate_wins_over_its_group() {
        let gates = Gates::new(&[("AllAlpha".into(), true), ("MultiQuotaTree".into(), false)].into());
        assert!(gates.is_on(Gate::NodeMutatingWebhook) && gates.is_on(Gate::WebhookFramework));
        assert!(!gates.is_on(Gate::MultiQuotaTree) && !gates.is_on(Gate::DisablePVCReservation));
    }
}
