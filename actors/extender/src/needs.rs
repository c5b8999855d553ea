//! What a filter call reads of its pod beyond the pod's view. It is a second reading of the call, so that the pods' watch
//! decodes none of this.

use headroom_model::{Key, json::or_default};
use serde::{Deserialize, de::IgnoredAny};

pub struct Needs {
    /// The PersistentVolumeClaims that it mounts.
    pub claims: Vec<Key>,
    /// Whether it has a preferred affinity or anti-affinity, a `ScheduleAnyway` spread constraint, or a ResourceClaim,
    /// which may list devices in order of preference.
    pub has_preferences: bool,
}

impl Needs {
    pub fn read(call: &str, pod: &Key) -> serde_json::Result<Self> {
        let Spec { volumes, affinity, topology_spread_constraints, resource_claims } =
            serde_json::from_str::<Call>(call)?.pod.spec;
        let affinities = [affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity];
        Ok(Self {
            claims: volumes.iter().filter_map(|volume| volume.claim(pod)).collect(),
            has_preferences: affinities.iter().flatten().any(|terms| !terms.preferred.is_empty())
                || topology_spread_constraints.iter().any(|it| it.when_unsatisfiable == "ScheduleAnyway")
                || !resource_claims.is_empty(),
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Call {
    pod: Pod,
}

#[derive(Deserialize)]
struct Pod {
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
    #[serde(deserialize_with = "or_default")]
    affinity: Affinity,
    #[serde(deserialize_with = "or_default")]
    topology_spread_constraints: Vec<SpreadConstraint>,
    #[serde(deserialize_with = "or_default")]
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<Terms>,
    pod_affinity: Option<Terms>,
    pod_anti_affinity: Option<Terms>,
}

#[derive(Deserialize)]
struct Terms {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", default, deserialize_with = "or_default")]
    preferred: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SpreadConstraint {
    when_unsatisfiable: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

impl Volume {
    fn claim(&self, pod: &Key) -> Option<Key> {
        let named = self.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
        let name = named.or_else(|| self.ephemeral.map(|_| format!("{}-{}", pod.name(), self.name)))?;
        Some(Key::new(pod.namespace().unwrap_or_default(), &name))
    }
}
