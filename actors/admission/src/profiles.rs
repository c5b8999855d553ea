//! Finds the profiles that select an incoming pod or Reservation, and applies them in name order.

use std::{sync::Arc, time::Duration};

use headroom_colocation_profile::{Draft, admit, is_drawn, selects_labels, selects_namespace};
use headroom_model::{
    Labels,
    views::{colocation_profile::ColocationProfile, namespace::Namespace, priority_class::PriorityClass},
};
use headroom_runtime::{Handle, Store};

use crate::{Admitted, Operation, Refusal, Request, Verdict};

/// A pod can arrive right behind its namespace, and so ahead of the watch that brings it.
const NAMESPACE_WAIT: Duration = Duration::from_secs(1);
const NAMESPACE_POLL: Duration = Duration::from_millis(5);

pub struct Profiles {
    profiles: Store<ColocationProfile>,
    namespaces: Store<Namespace>,
    classes: Store<PriorityClass>,
}

impl Profiles {
    pub fn new(handle: &Handle) -> Self {
        Self { profiles: handle.store(), namespaces: handle.store(), classes: handle.store() }
    }

    /// Returns the profiles that select the pod, those that its lot skipped included.
    pub async fn apply_to_pod(
        &self,
        pod: &mut Draft<'_>,
        namespace: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Arc<ColocationProfile>>, Refusal> {
        let mut selecting = self.selecting(pod);
        if selecting.iter().any(|profile| profile.namespace_selector.is_some()) {
            let namespace = self.namespace(namespace).await.unwrap_or_else(|| {
                warnings.push(format!("namespace {namespace:?} is not yet known, so profiles saw none of its labels"));
                Arc::new(Namespace { labels: Labels::from_iter([("kubernetes.io/metadata.name", namespace)]) })
            });
            selecting.retain(|profile| selects_namespace(profile, &namespace.labels));
        }
        self.apply(&selecting, pod, &["spec"])?;
        Ok(selecting)
    }

    pub fn mutate_reservation(&self, request: &Request) -> Verdict {
        if request.operation != Operation::Create {
            return Ok(Admitted::default());
        }
        let mut reservation = request.draft()?;
        self.apply(&self.selecting(&reservation), &mut reservation, &["spec", "template", "spec"])
            .map_err(Refusal::internal)?;
        Ok(reservation.into())
    }

    fn selecting(&self, object: &Draft) -> Vec<Arc<ColocationProfile>> {
        let labels = object.get(&["metadata", "labels"]);
        let mut selecting = Vec::new();
        self.profiles.find_map(|_, profile| {
            if selects_labels(profile, |key| labels?.text(&[key])) {
                selecting.push(profile.clone());
            }
            None::<()>
        });
        selecting
    }

    async fn namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        for _ in 0..NAMESPACE_WAIT.div_duration_f32(NAMESPACE_POLL) as u32 {
            if let Some(namespace) = self.namespaces.get(name) {
                return Some(namespace);
            }
            tokio::time::sleep(NAMESPACE_POLL).await;
        }
        None
    }

    fn apply(&self, profiles: &[Arc<ColocationProfile>], object: &mut Draft, pod_spec: &[&str]) -> Result<(), Refusal> {
        profiles.iter().try_for_each(|profile| {
            let refuse = |fault| Refusal::because(format_args!("ClusterColocationProfile {}: {fault}", profile.name));
            // An object has no UID yet, and often no name, from which its lot could be drawn.
            if !is_drawn(profile, fastrand::u8(..100)).map_err(refuse)? {
                return Ok(());
            }
            let class = self.classes.get(&profile.changes.priority_class_name);
            admit(object, &profile.changes, pod_spec, class.as_deref()).map_err(refuse)
        })
    }
}
