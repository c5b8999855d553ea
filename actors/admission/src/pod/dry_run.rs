//! Tries a profile on a sample pod, to learn before any real one is created whether it would be refused.

use std::{collections::BTreeMap, sync::Arc};

use headroom_colocation_profile::selects_labels;
use headroom_model::{
    gates::{Gate, Gates},
    names::QUOTA_NAME_LABEL,
    views::{
        colocation_profile::ColocationProfile,
        pod::Wire as Pod,
        quota::{BUILT_INS, Quota},
    },
};
use headroom_runtime::Store;
use serde_json::json;

use super::{resources, rules};
use crate::{PatchBuilder, Refusal, profiles::Profiles};

/// The other profiles that select the same pods apply too, since one may supply what another needs.
pub fn dry_run(
    profile: &Arc<ColocationProfile>,
    profiles: &Profiles,
    quotas: &Store<Quota>,
    gates: Gates,
) -> Result<(), Refusal> {
    let labels: BTreeMap<_, _> = profile.selector.iter().flatten().flat_map(|selector| selector.example()).collect();
    let applies = |other: &Arc<ColocationProfile>| {
        other.probability.as_ref().is_ok_and(|percent| *percent > 0)
            && selects_labels(other, |key| labels.get(key).copied())
            && other
                .namespace_selector
                .iter()
                .all(|its| its.is_ok() && Some(its) == profile.namespace_selector.as_ref())
    };
    let all = profiles.matching(applies);
    let others: Vec<_> = all.iter().filter(|other| other.name != profile.name).cloned().collect();
    let sample = json!({"metadata": {"name": "sample", "labels": labels}, "spec": {"priority": 0, "containers": [
        {"name": "main", "image": "sample", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1", "memory": "1Gi"}}},
    ]}});
    let sample = sample.to_string();
    let admit = |applying: &[Arc<ColocationProfile>]| {
        let mut pod = PatchBuilder::parse(&sample).map_err(Refusal::because)?;
        applying.iter().try_for_each(|profile| profiles.apply_one(profile, &mut pod, &["spec"]))?;
        profiles.check_priority(&pod)?;
        if resources::are_renamed(applying, gates) {
            resources::rename(&mut pod)?;
        }
        resources::annotate(&mut pod)?;
        let pod: Pod = pod.read(&[]).map_err(Refusal::because)?.unwrap_or_default();
        Refusal::all([rules::reservation_faults(&pod), rules::class_faults(&pod)].concat())?;
        check_quota(&pod, quotas, gates)
    };
    match admit(&all) {
        Err(refusal)
            if applies(profile) && (admit(&others).is_ok() || admit(std::slice::from_ref(profile)).is_err()) =>
        {
            let subject = "a pod that it selects, and that sets no priority class or QoS itself";
            Err(Refusal::because(format_args!("{subject}, would be refused: {refusal}")))
        }
        _ => Ok(()),
    }
}

fn check_quota(pod: &Pod, quotas: &Store<Quota>, gates: Gates) -> Result<(), Refusal> {
    let label = pod.metadata.label(QUOTA_NAME_LABEL).filter(|name| !name.is_empty() && !BUILT_INS.contains(name));
    let Some(name) = label.filter(|_| quotas.is_synced()) else { return Ok(()) };
    let rule = match quotas.find_map(|key, quota| (key.name() == name).then_some(quota.place.is_parent)) {
        Some(true) if !gates.is_on(Gate::SupportParentQuotaSubmitPod) => {
            "that quota is a parent, and pods belong in a leaf quota"
        }
        None if gates.is_on(Gate::EnableQuotaAdmission) => "no ElasticQuota has this name",
        _ => return Ok(()),
    };
    Err(Refusal::label(QUOTA_NAME_LABEL, label, rule))
}
