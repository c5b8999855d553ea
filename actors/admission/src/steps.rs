//! Times the steps of one review, under koord-manager's names for them.

use std::time::Instant;

use headroom_runtime::{Metrics, Page};
use prometheus::HistogramVec;

use crate::{Operation, Refusal, Route};

pub fn durations(metrics: &Metrics) -> HistogramVec {
    let buckets: Vec<f64> = (0..20).map(|doublings| 0.001 * f64::from(1 << doublings)).collect();
    metrics.histogram(
        Page::Internal,
        "koord_manager_webhook_webhook_duration_milliseconds",
        "Time taken by one step of a review.",
        &["webhook_type", "object_type", "operation", "plugin_name", "status"],
        &buckets,
    )
}

pub struct Steps<'a> {
    durations: &'a HistogramVec,
    route: &'a Route,
    operation: Operation,
    since: Instant,
}

impl<'a> Steps<'a> {
    pub fn begin(durations: &'a HistogramVec, route: &'a Route, operation: Operation) -> Self {
        Self { durations, route, operation, since: Instant::now() }
    }

    /// Ends the step that began when the one before it ended, and passes its outcome on.
    pub fn done<T>(&mut self, name: &str, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        let began = std::mem::replace(&mut self.since, Instant::now());
        let status = if outcome.is_ok() { "allowed" } else { "rejected" };
        let labels = [self.route.webhook_type(), self.route.object_type, self.operation.name(), name, status];
        self.durations.with_label_values(&labels).observe((self.since - began).as_secs_f64() * 1000.0);
        outcome
    }
}
