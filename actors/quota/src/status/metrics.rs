//! Each quota's figures as metrics.

use std::{collections::BTreeMap, sync::Arc};

use headroom_model::{
    Key, Resources,
    views::quota::{Figure, Figures, Quota},
};
use headroom_runtime::{Metrics, Page, Table};
use parking_lot::Mutex;
use prometheus::GaugeVec;

use super::{authority::Stance, desired::owned};
use crate::ledger::Role;

/// koord-scheduler's `scheduler_elastic_quota_status` under another name, so that a sum over both is not doubled.
const STATUS: Table<Row, 6> = Table {
    name: "headroom_elastic_quota_status",
    help: "A quota's figures, limits and weight. CPU is in millicores.",
    labels: ["field", "is_parent", "name", "parent", "resource", "tree"],
    series: Row::series,
};

#[derive(Clone)]
pub struct Row {
    pub quota: Arc<Quota>,
    pub figures: Arc<Figures>,
    pub role: Role,
}

pub struct Meters {
    rows: Arc<Mutex<BTreeMap<Key, Row>>>,
    faults: GaugeVec,
    writing: GaugeVec,
}

impl Meters {
    /// Starts empty: a quota may have been deleted while the reconciler was restarting.
    pub fn new(metrics: &Metrics) -> Self {
        let rows: Arc<Mutex<BTreeMap<Key, Row>>> = Arc::default();
        let shown = rows.clone();
        metrics.table(Page::Main, &STATUS, move || shown.lock().values().cloned().collect());
        let help = "What is wrong with a quota, such as a cycle or a bad annotation. Absent for a sound one.";
        let faults = metrics.gauge(Page::Main, "headroom_elastic_quota_faults", help, &["quota"]);
        let help = "1 if the leader writes the quotas' figures, and 0 if they are only computed.";
        let writing = metrics.gauge(Page::Main, "headroom_elastic_quota_status_writing", help, &["reason"]);
        faults.reset();
        Self { rows, faults, writing }
    }

    pub fn show(&self, key: &Key, row: Option<Row>, faults: usize) {
        match row.filter(|row| row.role != Role::Duplicate) {
            Some(row) => self.rows.lock().insert(key.clone(), row),
            None => self.rows.lock().remove(key),
        };
        if faults > 0 {
            self.faults.with_label_values(&[key.as_str()]).set(faults as f64);
        } else {
            self.faults.remove_label_values(&[key.as_str()]).ok();
        }
    }

    pub fn show_stance(&self, stance: Stance) {
        self.writing.reset();
        self.writing.with_label_values(&[stance.reason().0]).set(stance.writes().into());
    }
}

impl Row {
    fn series(&self, series: &mut dyn FnMut([&str; 6], f64)) {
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
