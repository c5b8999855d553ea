//! A node's merged strategies, in the terms that lending uses.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::Value;

use crate::Percent;

/// How the batch formula counts prod and mid pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Policy {
    Usage,
    /// For memory only.
    Request,
    MaxUsageRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum MidMode {
    /// From what the agent predicts that prod pods leave unused.
    Usage,
    /// A fixed share of the capacity.
    Static,
}

/// The settings that CPU and memory each have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lending {
    /// `cpuReclaimThresholdPercent`
    pub reclaim_threshold: Percent,
    /// `cpuCalculatePolicy`
    pub policy: Policy,
    /// `batchCPUThresholdPercent`
    pub batch_threshold: Option<Percent>,
    /// `midCPUThresholdPercent`
    pub mid_threshold: Percent,
    /// `midStaticCPUReservedPercent`
    pub mid_static: Percent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colocation {
    /// Both the cluster's `enable` and the node's merged one are true: a rule can switch lending off, but not on.
    pub enabled: bool,
    pub cpu: Lending,
    pub memory: Lending,
    /// `overrunRiskPercent`
    pub overrun_risk: Option<f64>,
    pub mid_mode: MidMode,
    pub mid_unallocated: Percent,
    /// `metricReportIntervalSeconds`, but no less than koordlet's own minimum.
    pub report_interval: Duration,
    /// `degradeTimeMinutes`
    pub degrade_time: Duration,
    /// `updateTimeThresholdSeconds`
    pub update_time_threshold: Duration,
    /// `resourceDiffThreshold`
    pub diff_threshold: f64,
}

impl Colocation {
    pub(super) fn new(strategy: &Value, cluster: &Value) -> Self {
        // A century, so that adding any setting to a time cannot overflow.
        const LONGEST_SECONDS: u64 = 100 * 365 * 24 * 3600;
        let seconds = |name: &str, unit: u64| {
            Duration::from_secs(strategy[name].as_u64().unwrap_or(0).saturating_mul(unit).min(LONGEST_SECONDS))
        };
        let percent = |name: &str| strategy[name].as_i64().map(Percent);
        let policy = |name: &str| match strategy[name].as_str() {
            Some("maxUsageRequest") => Policy::MaxUsageRequest,
            Some("request") if name == "memoryCalculatePolicy" => Policy::Request,
            _ => Policy::Usage,
        };
        Self {
            enabled: cluster["enable"] == true && strategy["enable"] == true,
            cpu: Lending {
                reclaim_threshold: percent("cpuReclaimThresholdPercent").unwrap_or_default(),
                policy: policy("cpuCalculatePolicy"),
                batch_threshold: percent("batchCPUThresholdPercent"),
                mid_threshold: percent("midCPUThresholdPercent").unwrap_or_default(),
                mid_static: percent("midStaticCPUReservedPercent").unwrap_or_default(),
            },
            memory: Lending {
                reclaim_threshold: percent("memoryReclaimThresholdPercent").unwrap_or_default(),
                policy: policy("memoryCalculatePolicy"),
                batch_threshold: percent("batchMemoryThresholdPercent"),
                mid_threshold: percent("midMemoryThresholdPercent").unwrap_or_default(),
                mid_static: percent("midStaticMemoryReservedPercent").unwrap_or_default(),
            },
            overrun_risk: strategy["overrunRiskPercent"].as_f64(),
            mid_mode: if strategy["midReclaimMode"] == "static" { MidMode::Static } else { MidMode::Usage },
            mid_unallocated: percent("midUnallocatedPercent").unwrap_or_default(),
            report_interval: seconds("metricReportIntervalSeconds", 1).max(Duration::from_secs(30)),
            degrade_time: seconds("degradeTimeMinutes", 60),
            update_time_threshold: seconds("updateTimeThresholdSeconds", 1),
            diff_threshold: strategy["resourceDiffThreshold"].as_f64().unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Normalization(pub(super) Arc<Value>);

impl Normalization {
    /// The node's label overrides the ConfigMap.
    pub fn enabled(&self) -> bool {
        self.0["enable"] == true
    }

    /// The ratio for this kind of CPU, else `defaultRatio`. It is as written: not rounded, and perhaps out of range.
    pub fn ratio(&self, model: &str, hyper_threading: bool, turbo: bool) -> Option<f64> {
        let name = match (hyper_threading, turbo) {
            (true, true) => "hyperThreadTurboEnabledRatio",
            (true, false) => "hyperThreadEnabledRatio",
            (false, true) => "turboEnabledRatio",
            (false, false) => "baseRatio",
        };
        self.0["ratioModel"][model][name].as_f64().or(self.0["defaultRatio"].as_f64())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Amplification(pub(super) Arc<Value>);

impl Amplification {
    /// By resource name, in order, as written; none where amplification is switched off.
    pub fn ratios(&self) -> impl Iterator<Item = (&str, f64)> {
        let ratios = self.0["resourceAmplificationRatio"].as_object().filter(|_| self.0["enable"] == true);
        ratios.into_iter().flatten().filter_map(|(name, ratio)| Some((name.as_str(), ratio.as_f64()?)))
    }
}
