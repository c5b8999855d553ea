//! The quota steps of the pod webhooks.

use std::sync::Arc;

use headroom_model::{
    Key, Text,
    gates::Gate,
    names::{PREEMPTIBLE_LABEL, QUOTA_NAME_LABEL},
    views::{
        pod::Wire as Pod,
        quota::{BUILT_INS, DEFAULT, Quota},
    },
};

use headroom_runtime::Assumption;

use super::{Quotas, affinity, claim::Claim};
use crate::{PatchBuilder, Quoted, Refusal, Request};

fn label(pod: &Pod) -> Option<&str> {
    pod.metadata.label(QUOTA_NAME_LABEL).filter(|name| !name.is_empty())
}

/// The API server has generated the name by the time it validates.
fn key(request: &Request, pod: &Pod) -> Key {
    Key::new(&request.namespace, if pod.metadata.name.is_empty() { &request.uid } else { &pod.metadata.name })
}

impl Quotas {
    /// The step MultiQuotaTree, on every CREATE: restricts the pod to the nodes of its quota tree.
    pub fn add_tree_affinity(&self, request: &Request, pod: &mut PatchBuilder) -> Result<(), Refusal> {
        if !self.gates.is_on(Gate::MultiQuotaTree) {
            return Ok(());
        }
        let name = pod.label(QUOTA_NAME_LABEL).filter(|name| !name.is_empty()).unwrap_or(&request.namespace);
        let quota = {
            let tree = self.tree();
            tree.quotas().get(name).or_else(|| tree.quotas().listing(&request.namespace).next()).cloned()
        };
        let Some(tree) = quota.as_ref().and_then(|quota| quota.place.tree.as_ref()) else { return Ok(()) };
        let profile =
            self.profiles.find_map(|_, profile| (profile.tree.as_ref() == Some(tree)).then(|| profile.clone()));
        profile.map_or(Ok(()), |profile| affinity::require_profile_nodes(pod, &profile))
    }

    /// The step QuotaMetaChecker. An UPDATE has `old`, and is checked on what it changes.
    pub fn check_pod(&self, request: &Request, pod: &Pod, old: Option<&Pod>) -> Result<(), Refusal> {
        if let Some(old) = old {
            self.check_gate(request, old, pod)?;
            let [was, is] = [old, pod].map(|pod| pod.metadata.label(PREEMPTIBLE_LABEL));
            if was.unwrap_or_default() != is.unwrap_or_default() {
                let rule = format_args!("it cannot be changed from {}", Quoted(was.unwrap_or_default()));
                return Err(Refusal::label(PREEMPTIBLE_LABEL, is, rule));
            }
            if label(old) == label(pod) {
                return Ok(());
            }
        }
        if !self.gates.is_on(Gate::SupportParentQuotaSubmitPod) {
            let tree = self.tree();
            let name = tree.quotas().name_for_pod(label(pod), &request.namespace, self.gates);
            let quota = name.filter(|name| *name != DEFAULT).and_then(|name| tree.quotas().get(name));
            if let Some(parent) = quota.filter(|quota| quota.place.is_parent) {
                let rule = format_args!("its quota {} is a parent, and pods belong in a leaf quota", parent.key);
                return Err(Refusal::label(QUOTA_NAME_LABEL, label(pod), rule));
            }
        }
        Ok(())
    }

    /// The step EvaluateQuota, once every other rule has passed. An update is charged in full if it moves the pod to
    /// another quota, and otherwise for what it adds.
    pub async fn charge(&self, request: &Request<'_>, pod: &Pod, old: Option<&Pod>) -> Result<(), Refusal> {
        let (key, base) = (key(request, pod), old.and_then(|old| old.metadata.identity().version));
        let (uid, time) = (pod.metadata.uid.as_str().into(), self.handle.clock.now());
        let assumption = Assumption { key, uid, base, time, value: label(pod).map(Text::from) };
        // Assume the pod before charging it, so that its quota cannot be deleted or become a parent meanwhile.
        let joins = old.is_none_or(|old| label(old) != label(pod));
        if joins && !request.dry_run && self.gates.is_on(Gate::ElasticValidatingWebhook) {
            self.pods.lock().assumed.assume(assumption.clone());
        }
        let charged = self.charge_quota(request, &assumption, pod, old).await;
        charged.inspect_err(|_| drop(self.pods.lock().assumed.forget(&assumption.key, |other| *other == assumption)))
    }

    async fn charge_quota<T>(
        &self,
        request: &Request<'_>,
        write: &Assumption<T>,
        pod: &Pod,
        old: Option<&Pod>,
    ) -> Result<(), Refusal> {
        if !self.gates.is_on(Gate::EnableQuotaAdmission) || matches!(pod.status.phase.as_str(), "Succeeded" | "Failed")
        {
            return Ok(());
        }
        let quota_of =
            |pod| self.tree().quotas().name_for_pod(label(pod), &request.namespace, self.gates).map(String::from);
        let charged = old.filter(|old| quota_of(old) == quota_of(pod));
        let claim = Claim::new(&write.key, write.base, pod, charged, self.gates)?;
        if charged.is_some() && claim.is_empty() {
            return Ok(());
        }
        match self.quota_to_charge(request, pod)? {
            None => Ok(()),
            Some(quota) if request.dry_run => self.charger.preview(&quota, &claim),
            Some(quota) => self.charger.charge(&quota, claim, request.deadline).await,
        }
    }

    fn quota_to_charge(&self, request: &Request, pod: &Pod) -> Result<Option<Arc<Quota>>, Refusal> {
        let tree = self.tree();
        let name = tree.quotas().name_for_pod(label(pod), &request.namespace, self.gates);
        let Some(name) = name.filter(|name| !BUILT_INS.contains(name)) else { return Ok(None) };
        let rule = match tree.quotas().with_name(name) {
            [quota] => return Ok(Some(quota.clone())),
            [] => "no ElasticQuota has this name".into(),
            [one, other, ..] => format!("its quota is ambiguous: both {} and {} exist", one.key, other.key),
        };
        Err(Refusal::label(QUOTA_NAME_LABEL, label(pod), rule))
    }
}
