//! koord-manager's metric names, so that its dashboards keep working. They are translated from Headroom's own at
//! each scrape, and cost nothing in between.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use headroom_runtime::{Handle, Metrics, Page};
use parking_lot::Mutex;
use prometheus::{
    GaugeVec, HistogramVec, IntCounterVec,
    core::{Collector, Desc},
    proto::{Counter, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::registry;

const RECONCILES: &str = "headroom_reconciles_total";
/// A reconciler does no I/O, so a panic is the only way for it to fail.
const PANICKED: &str = "headroom_actor_object_panics_total";
const HANDLING: &str = "headroom_actor_handling_seconds";

/// koord-manager's name, and the Headroom metric that it is made from. A work queue's series have two labels for the
/// controller.
const RENAMED: &[(&str, &str)] = &[
    ("controller_runtime_reconcile_errors_total", PANICKED),
    ("controller_runtime_reconcile_panics_total", PANICKED),
    ("controller_runtime_reconcile_time_seconds", HANDLING),
    ("workqueue_adds_total", RECONCILES),
    ("workqueue_depth", "headroom_actor_queue_depth"),
    ("workqueue_queue_duration_seconds", "headroom_actor_queue_wait_seconds"),
    ("workqueue_retries_total", PANICKED),
    ("workqueue_work_duration_seconds", HANDLING),
];

/// The kinds that the node-resource controller writes, and koord-manager's reason for each.
const NODE_WRITES: &[(&str, &str)] =
    &[("Node", "updateNodeStatus"), ("NodeResourceTopology", "updateNodeResourceTopology")];

pub fn register(metrics: &Arc<Metrics>) -> prometheus::Result<()> {
    serve(metrics, Page::Main, "controller_runtime", controllers)?;
    serve(metrics, Page::Internal, "slo_controller", |metrics| vec![node_writes(metrics)])
}

/// For a process that takes part in leader election.
pub fn export_leadership(handle: &Handle) {
    let help = "1 on the replica that holds the Lease.";
    let gauge = handle.metrics.gauge(Page::Internal, "koordinator_manager_is_leader", help, &[]);
    let (gauge, leadership) = (gauge.with_label_values::<&str>(&[]), handle.leadership.clone());
    handle.metrics.before_scrape("election", move || gauge.set(leadership.is_leader().into()));
}

fn serve(
    metrics: &Arc<Metrics>,
    page: Page,
    name: &str,
    translate: fn(&Metrics) -> Vec<MetricFamily>,
) -> prometheus::Result<()> {
    let (latest, source) = (Arc::<Mutex<Vec<_>>>::default(), Arc::downgrade(metrics));
    let desc = Desc::new(name.into(), "Translated.".into(), Vec::new(), HashMap::new())?;
    metrics.register(page, Translated { desc, latest: latest.clone() })?;
    // Not in `collect`, which runs while the registry is locked.
    metrics
        .before_scrape(name, move || *latest.lock() = source.upgrade().as_deref().map(translate).unwrap_or_default());
    Ok(())
}

struct Translated {
    desc: Desc,
    latest: Arc<Mutex<Vec<MetricFamily>>>,
}

impl Collector for Translated {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.desc]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.latest.lock().clone()
    }
}

fn controllers(metrics: &Metrics) -> Vec<MetricFamily> {
    let mut families: Vec<_> =
        RENAMED.iter().map(|(upstream_name, source_name)| renamed(metrics, upstream_name, source_name)).collect();
    let (reconciles, panicked) = (read(metrics, RECONCILES), read(metrics, PANICKED));
    let mut results = Vec::new();
    for (controller, all) in of_controllers(&reconciles) {
        let all = all.get_counter().get_value();
        let errors = of_controllers(&panicked).find(|(name, _)| *name == controller);
        let errors = errors.map_or(0.0, |(_, series)| series.get_counter().get_value());
        // A panic while reading an update is counted too, and is not among the decisions.
        for (result, count) in [("success", (all - errors).max(0.0)), ("error", errors)] {
            results.push(([("controller", controller), ("result", result)], count));
        }
    }
    families.push(counters("controller_runtime_reconcile_total", RECONCILES, results));
    families
}

fn renamed(metrics: &Metrics, upstream_name: &str, source_name: &str) -> MetricFamily {
    let source = read(metrics, source_name);
    let names: &[_] = if upstream_name.starts_with("workqueue") { &["controller", "name"] } else { &["controller"] };
    let series = of_controllers(&source).map(|(controller, series)| {
        let mut series = series.clone();
        series.set_label(names.iter().map(|name| pair((name, controller))).collect());
        series
    });
    family(upstream_name, source_name, source.get_field_type(), series.collect())
}

fn node_writes(metrics: &Metrics) -> MetricFamily {
    let (source_name, mut counts) = ("headroom_writes_total", BTreeMap::new());
    for series in read(metrics, source_name).get_metric() {
        let status = if label(series, "result") == "ok" { "succeeded" } else { "failed" };
        if let Some((_, reason)) = NODE_WRITES.iter().find(|(kind, _)| *kind == label(series, "kind")) {
            *counts.entry([("reason", *reason), ("status", status)]).or_default() += series.get_counter().get_value();
        }
    }
    counters("slo_controller_node_resource_reconcile_count", source_name, counts)
}

/// Empty until something makes it.
fn read(metrics: &Metrics, name: &str) -> MetricFamily {
    fn collect<C: Collector + Clone + 'static>(metrics: &Metrics, name: &str) -> Option<MetricFamily> {
        metrics.existing::<C>(name)?.collect().pop()
    }
    let types = [collect::<IntCounterVec>, collect::<GaugeVec>, collect::<HistogramVec>];
    types.iter().find_map(|collect| collect(metrics, name)).unwrap_or_default()
}

/// A controller's actor has the name that koord-manager gives the controller.
fn of_controllers(family: &MetricFamily) -> impl Iterator<Item = (&str, &Metric)> {
    let names = registry::controller_names();
    family.get_metric().iter().map(|series| (label(series, "actor"), series)).filter(move |(it, _)| names.contains(it))
}

fn label<'a>(series: &'a Metric, name: &str) -> &'a str {
    series.get_label().iter().find(|pair| pair.name() == name).map_or("", LabelPair::value)
}

fn pair((name, value): (&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}

type Labels<'a> = [(&'a str, &'a str); 2];

fn counters<'a>(
    upstream_name: &str,
    source_name: &str,
    counts: impl IntoIterator<Item = (Labels<'a>, f64)>,
) -> MetricFamily {
    let series = counts.into_iter().map(|(labels, count)| {
        let (mut series, mut counter) = (Metric::from_label(labels.map(pair).into()), Counter::default());
        counter.set_value(count);
        series.set_counter(counter);
        series
    });
    family(upstream_name, source_name, MetricType::COUNTER, series.collect())
}

fn family(upstream_name: &str, source_name: &str, kind: MetricType, series: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(upstream_name.into());
    family.set_help(format!("From {source_name}, under koord-manager's name."));
    family.set_field_type(kind);
    family.set_metric(series);
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page_after(page: Page, counts: &[(&str, &[&str], &[&str], u64)]) -> String {
        let metrics = Arc::new(Metrics::default());
        register(&metrics).unwrap();
        for (name, labels, values, count) in counts {
            metrics.counter(Page::Main, name, "help", labels).with_label_values(values).inc_by(*count);
        }
        metrics.render(page).unwrap()
    }

    #[test]
    fn a_controllers_decisions_are_split_by_result_and_other_actors_are_left_out() {
        let count = |name, actor: &'static [&'static str], count| (name, &["actor"][..], actor, count);
        let counts =
            [count(RECONCILES, &["nodeslo"], 7), count(PANICKED, &["nodeslo"], 2), count(RECONCILES, &["other"], 1)];
        let page = page_after(Page::Main, &counts);
        for line in [
            r#"controller_runtime_reconcile_total{controller="nodeslo",result="success"} 5"#,
            r#"controller_runtime_reconcile_total{controller="nodeslo",result="error"} 2"#,
            r#"workqueue_adds_total{controller="nodeslo",name="nodeslo"} 7"#,
        ] {
            assert!(page.contains(line), "{line} is not in {page}");
        }
        assert!(!page.contains(r#"controller="other""#));
    }

    #[test]
    fn every_way_for_a_node_write_to_fail_adds_to_one_series() {
        let write =
            |values: &'static [&'static str], count| ("headroom_writes_total", &["kind", "result"][..], values, count);
        let counts = [write(&["Node", "403"], 1), write(&["Node", "500"], 2), write(&["Lease", "500"], 4)];
        let page = page_after(Page::Internal, &counts);
        let series: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(
            series,
            [r#"slo_controller_node_resource_reconcile_count{reason="updateNodeStatus",status="failed"} 3"#]
        );
    }
}
