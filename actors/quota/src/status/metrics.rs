//! Each quota's figures as metrics.

use headroom_model::{Key, Resources, views::quota::Figure};
use headroom_runtime::{Handle, Page, Table};
use prometheus::GaugeVec;
use std::sync::Arc;

use super::{QuotaFigures, desired::owned};
use crate::ledger::Role;

/// koord-scheduler's `scheduler_elastic_quota_status` under another name, so that a sum over both is not doubled.
const STATUS: Table<(Key, Arc<QuotaFigures>), 6> = Table {
    name: "headroom_elastic_quota_status",
    help: "A quota's figures, limits and weight. CPU is in millicores.",
    labels: ["field", "is_parent", "name", "parent", "resource", "tree"],
    series: |(_, quota), series| quota.series(series),
};

const FAULTS: Table<(Key, Arc<QuotaFigures>), 1> = Table {
    name: "headroom_elastic_quota_faults",
    help: "The number of faults in a quota, such as a cycle or a bad annotation. Absent for a valid quota.",
    labels: ["quota"],
    series: |(key, quota), series| {
        if quota.faults > 0 {
            series([key.as_str()], quota.faults as f64);
        }
    },
};

/// Registers the tables, and returns the gauge that says whether status is written.
pub fn register(handle: &Handle) -> GaugeVec {
    let [figures, faults] = [(); 2].map(|()| handle.store::<QuotaFigures>());
    handle.metrics.table(Page::Main, &STATUS, move || figures.all());
    handle.metrics.table(Page::Main, &FAULTS, move || faults.all());
    let help = "1 if the leader writes ElasticQuota status, and 0 if it is only computed.";
    handle.metrics.gauge(Page::Main, "headroom_elastic_quota_status_writing", help, &["reason"])
}

impl QuotaFigures {
    fn series(&self, series: &mut dyn FnMut([&str; 6], f64)) {
        if self.role == Role::Duplicate {
            return;
        }
        let (quota, place) = (&self.quota, &self.quota.place);
        let (parent, tree) = (place.parent.as_deref().unwrap_or(""), place.tree.as_deref().unwrap_or(""));
        let is_parent = if place.is_parent { "true" } else { "false" };
        let mut add = |field, amounts: &Resources| {
            for (resource, amount) in amounts.iter() {
                series([field, is_parent, &quota.name, parent, resource, tree], amount as f64);
            }
        };
        for figure in owned(self.role) {
            let mut amounts = self.figures[figure].clone();
            // The three that people plot read zero instead of vanishing.
            if matches!(figure, Figure::Used | Figure::Request | Figure::Runtime) {
                amounts.combine(&quota.max, |amount, _| amount);
            }
            add(figure.name(), &amounts);
        }
        add("min", &quota.min);
        add("max", &quota.max);
        add("sharedWeight", quota.weight());
        if let Some(unschedulable) = quota.unschedulable.as_ref().filter(|_| place.is_root) {
            add("unschedulable-resource", unschedulable);
        }
    }
}
