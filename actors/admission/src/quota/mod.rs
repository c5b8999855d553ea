//! The ElasticQuota webhooks, and the quota steps of the pod webhooks. The rules are [`headroom_quota::rules`].

mod affinity;
mod census;
mod charger;
mod claim;
mod objects;
mod pods;
mod reservations;
#[cfg(test)]
mod tests;
mod tree;

use headroom_model::{
    Options,
    gates::{Gate, Gates},
    views::{Pod, quota::Quota, quota_profile::QuotaProfile},
};
use headroom_runtime::{Child, Page, Store, Watch};
use parking_lot::{Mutex, MutexGuard};
use prometheus::GaugeVec;

use self::{census::Census, charger::Charger, tree::Tree};
use crate::Sources;

/// Adds what these rules need watched to the server's entry.
pub fn watches(mut server: Child, options: &Options) -> Child {
    let is_on = |gate| options.gates.is_on(gate);
    let ties_pods = is_on(Gate::PodMutatingWebhook) && is_on(Gate::MultiQuotaTree);
    let checks_pods = is_on(Gate::PodValidatingWebhook)
        && (is_on(Gate::EnableQuotaAdmission) || !is_on(Gate::SupportParentQuotaSubmitPod));
    if ties_pods || checks_pods || is_on(Gate::ElasticMutatingWebhook) || is_on(Gate::ElasticValidatingWebhook) {
        server = server.wants(Watch::all::<Quota>());
    }
    if is_on(Gate::ElasticValidatingWebhook) {
        server = server.needs(Watch::all::<Pod>());
    }
    if ties_pods {
        server = server.wants(Watch::all::<QuotaProfile>());
    }
    server
}

/// Shared by the server's actor, which observes, and its HTTP thread, which judges.
pub struct Quotas {
    gates: Gates,
    /// Locked before `census` where both are.
    tree: Mutex<Tree>,
    census: Mutex<Census>,
    profiles: Store<QuotaProfile>,
    charger: Charger,
    weights: GaugeVec,
}

impl Quotas {
    pub fn new(sources: &Sources, options: &Options) -> Self {
        Self {
            gates: options.gates,
            tree: Tree::new(sources.feed()).into(),
            census: Census::new(sources.feed()).into(),
            profiles: sources.handle.store(),
            charger: Charger::new(sources.handle),
            weights: sources.handle.metrics.gauge(
                Page::Internal,
                "koord_manager_webhook_quota_shared_weight",
                "The weight that a new quota was given by default, in whole units.",
                &["elasticquota_name", "resource_name"],
            ),
        }
    }

    /// Called at the start, and whenever a feed has updates, so that a review finds little left to catch up on.
    pub fn observe(&self) {
        drop(self.tree());
        drop(self.census());
    }

    /// A review catches up for itself, so it is as fresh as the stores however busy the actors' thread is.
    fn tree(&self) -> MutexGuard<'_, Tree> {
        let mut tree = self.tree.lock();
        tree.catch_up();
        tree
    }

    fn census(&self) -> MutexGuard<'_, Census> {
        let mut census = self.census.lock();
        census.catch_up();
        census
    }
}
