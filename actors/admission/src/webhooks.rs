//! Hands each review to the rules of its route.

use headroom_model::{
    Options,
    gates::{Gate, Gates},
};
use std::sync::Arc;

use headroom_runtime::{Dependencies, Store};
use prometheus::HistogramVec;
use serde_json::Value;

use crate::{
    Handler, Hook, Request, Route, Verdict, node_status,
    pod::{self, RequiredLabels},
    profiles::Profiles,
    quota::Quotas,
    settings::SettingsValidator,
    steps::{self, Steps},
};

pub const PROFILE_STEP: &str = "ClusterColocationProfile";
pub const QUOTA_STEP: &str = "QuotaMetaChecker";

pub struct Webhooks {
    pub gates: Gates,
    pub has_extender: bool,
    pub profiles: Profiles,
    pub quotas: Quotas,
    pub required_labels: Store<RequiredLabels>,
    settings: SettingsValidator,
    durations: HistogramVec,
}

impl Webhooks {
    pub fn new(dependencies: &Dependencies, options: &Options) -> Arc<Self> {
        Arc::new(Self {
            gates: options.gates,
            has_extender: options.extender_addr.is_some(),
            profiles: Profiles::new(dependencies.handle),
            quotas: Quotas::new(dependencies, options),
            required_labels: dependencies.handle.store(),
            settings: SettingsValidator::new(dependencies.handle, options),
            durations: steps::durations(&dependencies.handle.metrics),
        })
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.gates.is_on(gate)
    }
}

impl Handler for Webhooks {
    async fn review(&self, route: &Route, request: &Request<'_>) -> Verdict {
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
