//! Each quota's figures as metrics.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use headroom_model::{
    Key, Resources,
    views::quota::{Figure, Figures, Quota},
};
use headroom_runtime::{Metrics, Page};
use parking_lot::Mutex;
use prometheus::{
    GaugeVec,
    core::{Collector, Desc},
    proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use super::{authority::Stance, desired::owned};
use crate::ledger::Role;

/// koord-scheduler's `scheduler_elastic_quota_status` under another name, so that a sum over both is not doubled.
const STATUS: &str = "headroom_elastic_quota_status";
const STATUS_HELP: &str = "A quota's figures, limits and weight. CPU is in millicores.";
const LABELS: [&str; 6] = ["field", "is_parent", "name", "parent", "resource", "tree"];

#[derive(Clone)]
pub struct Row {
    pub quota: Arc<Quota>,
    pub figures: Arc<Figures>,
    pub role: Role,
}

pub struct Meters {
    table: Table,
    faults: GaugeVec,
    writing: GaugeVec,
}

impl Meters {
    /// Starts empty: a quota may have been deleted while the reconciler was restarting.
    pub fn new(metrics: &Metrics) -> Self {
        let table = metrics.family(Page::Main, STATUS, || {
            let desc = Desc::new(STATUS.into(), STATUS_HELP.into(), LABELS.map(String::from).into(), HashMap::new())?;
            Ok(Table { desc, rows: Arc::default() })
        });
        let help = "What is wrong with a quota, such as a cycle or a bad annotation. Absent for a sound one.";
        let faults = metrics.gauge(Page::Main, "headroom_elastic_quota_faults", help, &["quota"]);
        let help = "1 if the leader writes the quotas' figures, and 0 if they are only computed.";
        let writing = metrics.gauge(Page::Main, "headroom_elastic_quota_status_writing", help, &["reason"]);
        table.rows.lock().clear();
        faults.reset();
        Self { table, faults, writing }
    }

    pub fn show(&self, key: &Key, row: Option<Row>, faults: usize) {
        match row.filter(|row| row.role != Role::Duplicate) {
            Some(row) => self.table.rows.lock().insert(key.clone(), row),
            None => self.table.rows.lock().remove(key),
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

/// Makes the series at each scrape. A gauge apiece would take more memory than all the rest of a quota.
#[derive(Clone)]
struct Table {
    desc: Desc,
    rows: Arc<Mutex<BTreeMap<Key, Row>>>,
}

impl Collector for Table {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.desc]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let rows: Vec<Row> = self.rows.lock().values().cloned().collect();
        let mut family = MetricFamily::default();
        family.set_name(STATUS.into());
        family.set_help(STATUS_HELP.into());
        family.set_field_type(MetricType::GAUGE);
        rows.iter().for_each(|row| row.add_series(family.mut_metric()));
        vec![family]
    }
}

impl Row {
    fn add_series(&self, series: &mut Vec<Metric>) {
        let quota = &self.quota;
        let mut add = |field, amounts: &Resources| {
            series.extend(amounts.iter().map(|(resource, amount)| self.series(field, resource, amount)));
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
        if let Some(unschedulable) = quota.unschedulable.as_ref().filter(|_| quota.place.is_root) {
            add("unschedulable-resource", unschedulable);
        }
    }

    fn series(&self, field: &str, resource: &str, amount: i64) -> Metric {
        let place = &self.quota.place;
        let (parent, tree) = (place.parent.as_deref().unwrap_or(""), place.tree.as_deref().unwrap_or(""));
        let values = [field, if place.is_parent { "true" } else { "false" }, &self.quota.name, parent, resource, tree];
        let pair = |(name, value): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut gauge = Gauge::default();
        gauge.set_value(amount as f64);
        let mut metric = Metric::from_label(LABELS.into_iter().zip(values).map(pair).collect());
        metric.set_gauge(gauge);
        metric
    }
}
