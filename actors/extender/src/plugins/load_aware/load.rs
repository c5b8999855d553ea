//! A node's load: its reported usage, plus estimates for the pods that the report does not show in full yet.

use headroom_model::{
    Bytes, Compute, MilliCpu,
    class::Class,
    settings::{LoadAware, PerResource},
    views::{Pod, node_metric::Report},
};

/// The estimate for a prod or batch pod that sets no request or limit: 250 millicores and 200 MiB.
const UNSPECIFIED: [i64; 2] = [250, 200 << 20];

/// CPU in millicores, and then memory in bytes.
pub fn amounts(Compute { cpu, memory }: Compute) -> [i64; 2] {
    [cpu.0, memory.0]
}

/// What a pod is expected to use.
pub fn estimate(pod: &Pod, factors: PerResource) -> Compute {
    let (requests, limits) = (amounts(pod.placement.requests), amounts(pod.placement.limits));
    let [cpu, memory] = [0, 1].map(|resource| match requests[resource].max(limits[resource]) {
        0 if matches!(pod.class, Class::Prod | Class::Batch) => UNSPECIFIED[resource],
        // A factor is at most 100, so the estimate never exceeds the limit.
        amount => (amount as f64 * factors.values()[resource] as f64 / 100.0).round() as i64,
    });
    Compute { cpu: MilliCpu(cpu), memory: Bytes(memory) }
}

#[derive(Default)]
pub struct PodLoad {
    /// By how much the estimates of new and unmeasured pods exceed their reported usage.
    pub unreported: Compute,
    /// The reported and unreported usage of prod pods.
    pub prod: Compute,
    /// The sum of all pods' estimates.
    pub estimated: Compute,
}

impl PodLoad {
    /// A pod scheduled after `measured_before`, in Unix seconds, may not have reached its usual usage in the report.
    pub fn new<'a>(
        pods: impl Iterator<Item = &'a Pod>,
        report: &Report,
        measured_before: i64,
        args: &LoadAware,
    ) -> Self {
        let mut load = Self::default();
        for pod in pods {
            let entry = report.pods.of(pod.id);
            let usage = entry.filter(|usage| { usage.used } != Compute::default());
            let is_new = pod.scheduled_at.unix_seconds().is_none_or(|time| time > measured_before);
            let estimate = estimate(pod, args.estimated_scaling_factors);
            let used = usage.map(|usage| usage.used).unwrap_or_default();
            let expected = if is_new || usage.is_none() { used.max(estimate) } else { used };
            load.unreported += expected - used;
            load.estimated += estimate;
            if pod.class == Class::Prod {
                let is_reported_as_prod = usage.is_some_and(|usage| usage.class == Some(Class::Prod));
                load.prod += if is_reported_as_prod { expected } else { estimate };
            }
        }
        load
    }
}
