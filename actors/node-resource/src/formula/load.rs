//! What uses a node, and so cannot be lent.

use std::sync::Arc;

use headroom_model::{
    Compute, Shared,
    class::{Class, Qos},
    settings::Policy,
    views::{Node, Pod, node_metric::Report, pod::Phase, pod_usage::PodId},
};
use serde::Serialize;

use super::Resource;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub capacity: Compute,
    /// Capacity less the allocatable before amplification.
    pub kubelet_reserved: Compute,
    pub annotation_reserved: Compute,
    pub node_usage: Option<Compute>,
    pub system_usage: Compute,
    pub prod_applications: Compute,
    pub mid_applications: Compute,
    pub prod_reclaimable: Compute,
    /// The prod and mid pods.
    #[serde(skip)]
    pub pods: Vec<PodLoad>,
}

/// A prod or mid pod's request and usage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodLoad {
    pub id: PodId,
    /// `None` for a pod that is in the report, but has finished or gone.
    pub request: Option<Compute>,
    /// What it asks of the node's own CPU and memory as a prod pod; zero for any other.
    pub prod_request: Compute,
    /// `None` until it is in a report.
    pub used: Option<Compute>,
    /// An LSE pod, whose cores nothing else may use.
    pub exclusive: bool,
    pub zones: Option<Shared<Vec<i32>>>,
}

/// Which of its figures a pod is counted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Usage,
    Request,
    /// Its request, because it has no usage yet.
    Unmeasured,
    /// Its request, because its cores are its own.
    Exclusive,
    /// The usage last reported of a pod that has finished or gone.
    Departed,
}

impl PodLoad {
    /// The amount that the batch formula subtracts for this pod.
    pub fn counted<U: Resource>(&self, policy: Policy) -> (U, Basis) {
        match (self.request.map(U::of), self.used.map(U::of), policy) {
            (request, _, Policy::Request) => (request.unwrap_or_default(), Basis::Request),
            (None, used, _) => (used.unwrap_or_default(), Basis::Departed),
            (Some(request), None, _) => (request, Basis::Unmeasured),
            (Some(request), Some(used), Policy::MaxUsageRequest) if request > used => (request, Basis::Request),
            (Some(request), _, Policy::Usage) if self.exclusive && U::EXCLUSIVE => (request, Basis::Exclusive),
            (_, Some(used), _) => (used, Basis::Usage),
        }
    }
}

impl Load {
    pub fn new(node: &Node, annotation_reserved: Compute, report: &Report, pods: &[Arc<Pod>]) -> Self {
        let capacity = Compute::from(&node.capacity).max(Compute::default());
        let applications = |class| {
            report.host_applications.iter().filter(|app| app.class == Some(class)).map(|app| app.used).sum::<Compute>()
        };
        Self {
            capacity,
            kubelet_reserved: (capacity - Compute::from(&*node.raw_allocatable())).max(Compute::default()),
            annotation_reserved,
            node_usage: report.node_usage,
            system_usage: report.system_usage,
            prod_applications: applications(Class::Prod),
            mid_applications: applications(Class::Mid),
            prod_reclaimable: report.prod_reclaimable,
            pods: prod_and_mid_pods(report, pods),
        }
    }

    pub fn reserved(&self) -> Compute {
        self.kubelet_reserved.max(self.annotation_reserved)
    }
}

fn prod_and_mid_pods(report: &Report, pods: &[Arc<Pod>]) -> Vec<PodLoad> {
    let mut unclaimed: Vec<_> = report.pods.iter().map(Some).collect();
    let mut loads = Vec::with_capacity(pods.len());
    // In a pass of its own, so that the reads of the pods from memory overlap.
    let read: Vec<_> = pods.iter().map(|pod| (pod, pod.id, pod.class)).collect();
    for (pod, id, class) in read.into_iter().filter(|(pod, ..)| matches!(pod.phase, Phase::Pending | Phase::Running)) {
        let used =
            report.pods.position(id).and_then(|position| unclaimed[position].take()).map(|(_, usage)| usage.used);
        if class > Class::Batch {
            loads.push(PodLoad {
                id,
                request: Some(pod.own_requests + pod.mid_requests),
                prod_request: if class == Class::Prod { pod.own_requests } else { Compute::default() },
                used,
                exclusive: pod.qos() == Some(Qos::Lse),
                zones: pod.zones.clone(),
            });
        }
    }
    let departed = unclaimed.into_iter().flatten().filter(|(_, usage)| usage.is_above_batch());
    loads.extend(departed.map(|(id, usage)| PodLoad {
        id: *id,
        request: None,
        prod_request: Compute::default(),
        used: Some(usage.used),
        exclusive: false,
        zones: None,
    }));
    loads
}
