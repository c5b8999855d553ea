//! The JSON that kube-scheduler and an extender exchange, as in `k8s.io/kube-scheduler/extender/v1`.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{
    DecodeError, Identity, Timestamp, View,
    json::or_default,
    views::{Pod, pod::Wire},
};
use headroom_runtime::Assumption;
use serde::{Deserialize, Serialize};

const NEEDS_NODE_CACHE: &str =
    "the call has no node names: set nodeCacheCapable: true in the scheduler's configuration";

/// The pod that a call is about.
#[derive(Deserialize)]
#[serde(try_from = "Wire")]
pub struct Incoming {
    pub identity: Identity,
    pub view: Arc<Pod>,
}

impl TryFrom<Wire> for Incoming {
    type Error = DecodeError;

    fn try_from(wire: Wire) -> Result<Self, DecodeError> {
        let identity = wire.metadata.identity();
        Ok(Self { view: Pod::project(&identity.key, wire)?.into(), identity })
    }
}

impl Incoming {
    pub fn assumption<T>(&self, value: T, now: Timestamp) -> Assumption<T> {
        let Identity { key, uid, version, .. } = &self.identity;
        Assumption { key: key.clone(), uid: uid.clone(), base: *version, time: now, value }
    }
}

/// For filter and prioritize.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Args<'a> {
    pub pod: Incoming,
    #[serde(borrow)]
    node_names: Option<Vec<&'a str>>,
}

impl<'a> Args<'a> {
    pub fn nodes(&self) -> Result<&[&'a str], &'static str> {
        self.node_names.as_deref().ok_or(NEEDS_NODE_CACHE)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterResult<'a> {
    pub node_names: Vec<&'a str>,
    /// Not `FailedNodes`, for which the scheduler would try a preemption that needs no victim, and fail.
    pub failed_and_unresolvable_nodes: BTreeMap<&'a str, &'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostPriority<'a> {
    pub host: &'a str,
    pub score: i64,
}

#[derive(Deserialize)]
pub struct BindingArgs {
    #[serde(rename = "PodName")]
    pub name: String,
    #[serde(rename = "PodNamespace")]
    pub namespace: String,
    #[serde(rename = "PodUID")]
    pub uid: String,
    #[serde(rename = "Node")]
    pub node: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptionArgs {
    pub pod: Incoming,
    node_name_to_meta_victims: Option<BTreeMap<String, Victims>>,
}

impl PreemptionArgs {
    pub fn take_victims(&mut self) -> Result<BTreeMap<String, Victims>, &'static str> {
        self.node_name_to_meta_victims.take().ok_or(NEEDS_NODE_CACHE)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Victims {
    #[serde(rename = "Pods", default, deserialize_with = "or_default")]
    pub pods: Vec<Victim>,
    #[serde(rename = "NumPDBViolations", default)]
    pdb_violations: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Victim {
    #[serde(rename = "UID")]
    pub uid: String,
}
