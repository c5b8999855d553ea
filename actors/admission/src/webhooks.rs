//! Hands each review to the rules of its route.

use headroom_model::{
    Options,
    gates::{Gate, Gates},
};
use std::sync::Arc;

use headroom_runtime::{Store, Wiring};
use prometheus::HistogramVec;
use serde_json::Value;

use crate::{
    Hook, Judge, Request, Route, Verdict, node_status,
    pod::{self, RequiredLabels},
    profiles::Profiles,
    quota::Quotas,
    settings::Checks,
    steps::{self, Steps},
};

pub const PROFILE_STEP: &str = "ClusterColocationProfile";
pub const QUOTA_STEP: &str = "QuotaMetaChecker";

pub struct Webhooks {
    pub gates: Gates,
    pub profiles: Profiles,
    pub quotas: Quotas,
    pub required_labels: Store<RequiredLabels>,
    settings: Checks,
    durations: HistogramVec,
}

impl Webhooks {
    pub fn new(wiring: &Wiring, options: &Options) -> Arc<Self> {
        Arc::new(Self {
            gates: options.gates,
            profiles: Profiles::new(wiring.handle),
            quotas: Quotas::new(wiring, options),
            required_labels: wiring.handle.store(),
            settings: Checks::new(wiring.handle, options),
            durations: steps::durations(&wiring.handle.metrics),
        })
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.gates.is_on(gate)
    }
}

impl Judge for Webhooks {
    async fn judge(&self, route: &Route, request: &Request<'_>) -> Verdict {
        let mut steps = Steps::begin(&self.durations, route, request.operation);
        let (step, verdict) = match route.hook {
            Hook::MutatePod => return pod::mutate(self, request, &mut steps).await,
            Hook::ValidatePod => return pod::validate(self, request, &mut steps).await,
            Hook::MutateQuota => (QUOTA_STEP, self.quotas.mutate(request)),
            Hook::ValidateQuota => (QUOTA_STEP, self.quotas.validate(request).await),
            Hook::MutateNodeStatus => ("NodeResourceAmplificationPlugin", node_status::mutate(request)),
            Hook::ValidateNode => ("SLOManagerConfigConflictForNode", self.settings.validate_node(request)),
            Hook::ValidateConfigMap => ("SLOConfig", self.settings.validate_config_map(request)),
            Hook::MutateReservation => (PROFILE_STEP, self.profiles.mutate_reservation(request)),
        };
        steps.done(step, verdict)
    }

    fn quota_summary(&self) -> Value {
        self.quotas.summary()
    }
}
