//! What batch and mid pods request and use.

use headroom_model::{
    Bytes, Compute, MilliCpu,
    class::Class,
    names,
    views::{Pod, node_metric::Report, pod::Phase},
};

/// A report's usage, by priority class. Pods and host applications count alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The system, prod and mid, and whatever the report gives no class.
    pub above_batch: Compute,
    /// Part of `above_batch`.
    pub mid: Compute,
    /// Batch and free.
    pub batch: Compute,
}

impl Usage {
    pub fn of(report: &Report) -> Self {
        let mut sum = Self { above_batch: report.system_usage, ..Self::default() };
        for usage in report.pods.iter().map(|(_, usage)| usage).chain(&report.host_applications) {
            *(if usage.is_above_batch() { &mut sum.above_batch } else { &mut sum.batch }) += usage.used;
            if usage.class == Some(Class::Mid) {
                sum.mid += usage.used;
            }
        }
        sum
    }
}

/// What pods request of the lent resources. Batch CPU is in the unit of the node's allocatable, so it is normalized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requested {
    pub batch: Compute,
    pub mid: Compute,
}

impl Requested {
    /// Counts the pods that hold resources on a node: those that are bound and have not finished.
    pub fn by<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut sum = Self::default();
        for pod in pods.into_iter().filter(|pod| pod.node.is_some() && pod.phase != Phase::Finished) {
            let [batch_cpu, batch_memory] =
                [names::BATCH_CPU, names::BATCH_MEMORY].map(|name| pod.requests.amount(name));
            sum.batch += Compute { cpu: MilliCpu(batch_cpu), memory: Bytes(batch_memory) };
            sum.mid += pod.mid_requests;
        }
        sum
    }
}
