//! The webhooks' URL paths.

use headroom_model::{
    Kind,
    gates::{Gate, Gates},
    kind,
};

use crate::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    MutatePod,
    ValidatePod,
    MutateQuota,
    ValidateQuota,
    MutateNodeStatus,
    ValidateNode,
    ValidateConfigMap,
    MutateReservation,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub hook: Hook,
    pub path: &'static str,
    pub gate: Gate,
    pub kind: &'static Kind,
    /// The value of the metric label `object_type`.
    pub object_type: &'static str,
}

macro_rules! routes {
    ($($hook:ident: $path:literal, $gate:ident, $kind:ident, $object_type:literal;)*) => {
        &[$(Route { hook: Hook::$hook, path: $path, gate: Gate::$gate, kind: kind::$kind, object_type: $object_type }),*]
    };
}

pub const ROUTES: &[Route] = routes! {
    MutatePod: "/mutate-pod", PodMutatingWebhook, POD, "pod";
    ValidatePod: "/validate-pod", PodValidatingWebhook, POD, "pod";
    MutateQuota: "/mutate-scheduling-sigs-k8s-io-v1alpha1-elasticquota", ElasticMutatingWebhook, QUOTA, "elasticquota";
    ValidateQuota:
        "/validate-scheduling-sigs-k8s-io-v1alpha1-elasticquota", ElasticValidatingWebhook, QUOTA, "elasticquota";
    MutateNodeStatus: "/mutate-node-status", NodeMutatingWebhook, NODE, "node";
    ValidateNode: "/validate-node", NodeValidatingWebhook, NODE, "node";
    ValidateConfigMap: "/validate-configmap", ConfigMapValidatingWebhook, CONFIG_MAP, "configmap";
    MutateReservation: "/mutate-reservation", ReservationMutatingWebhook, RESERVATION, "reservation";
};

/// The webhook configurations keep only the entries for these.
pub fn served_paths(gates: &Gates) -> Vec<&'static str> {
    Route::served(*gates).map(|route| route.path).collect()
}

impl Route {
    pub fn served(gates: Gates) -> impl Iterator<Item = &'static Self> {
        ROUTES.iter().filter(move |route| gates.is_on(route.gate))
    }

    /// A request about any other resource or subresource is admitted untouched.
    pub fn handles(&self, request: &Request) -> bool {
        let sub_resources: &[&str] = match self.hook {
            Hook::MutateNodeStatus => &["status"],
            Hook::ValidatePod => &["", "resize"],
            _ => &[""],
        };
        request.resource.resource == self.kind.plural && sub_resources.contains(&&*request.sub_resource)
    }

    /// The value of the metric label `webhook_type`.
    pub fn webhook_type(&self) -> &'static str {
        if self.path.starts_with("/mutate") { "mutate" } else { "validate" }
    }
}
