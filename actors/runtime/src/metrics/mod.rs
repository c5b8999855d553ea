//! The process's metrics. A family is made on first use and then shared, so a restarted actor keeps its counts.

mod table;

use std::{any::Any, collections::BTreeMap, iter, sync::Arc};

use parking_lot::Mutex;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, core::Collector};

pub use self::table::Table;

/// Where a family is served, as in koord-manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    /// `/metrics`: Headroom's own, and those named after controller-runtime's.
    Main,
    /// `/internal-metrics`: those named after Koordinator's own.
    Internal,
}

type Refresh = Arc<dyn Fn() + Send + Sync>;
type Printer = Arc<dyn Fn() -> Box<dyn Iterator<Item = String>> + Send + Sync>;

#[derive(Default)]
pub struct Metrics {
    main: Registry,
    internal: Registry,
    families: Mutex<BTreeMap<String, Box<dyn Any + Send>>>,
    refreshes: Mutex<BTreeMap<String, Refresh>>,
    tables: Mutex<BTreeMap<&'static str, (Page, Printer)>>,
}

impl Metrics {
    pub fn counter(&self, page: Page, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.family(page, name, || IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, page: Page, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.family(page, name, || GaugeVec::new(Opts::new(name, help), labels))
    }

    pub fn histogram(&self, page: Page, name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
        self.family(page, name, || HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels))
    }

    /// The collector registered under `name`, made by `make` if there is none yet.
    ///
    /// # Panics
    /// If a metric's name is invalid or taken by one of another type: names are constants, so that is a bug.
    fn family<C>(&self, page: Page, name: &str, make: impl FnOnce() -> prometheus::Result<C>) -> C
    where
        C: Collector + Clone + 'static,
    {
        let mut families = self.families.lock();
        if let Some(known) = families.get(name).and_then(|family| family.downcast_ref::<C>()) {
            return known.clone();
        }
        let register = |family: C| self.register(page, family.clone()).map(|()| family);
        let family = make().and_then(register).unwrap_or_else(|error| panic!("the metric {name}: {error}"));
        families.insert(name.into(), Box::new(family.clone()));
        family
    }

    /// The family of that name and type, if anything has made it yet. Not for use inside a collector.
    pub fn existing<C: Clone + 'static>(&self, name: &str) -> Option<C> {
        self.families.lock().get(name)?.downcast_ref().cloned()
    }

    /// For a collector that is made only once in the process.
    pub fn register(&self, page: Page, collector: impl Collector + 'static) -> prometheus::Result<()> {
        self.registry(page).register(Box::new(collector))
    }

    /// Runs `refresh` before each scrape, on the scraper's thread, in place of any earlier one of that name.
    pub fn before_scrape(&self, name: &str, refresh: impl Fn() + Send + Sync + 'static) {
        self.refreshes.lock().insert(name.into(), Arc::new(refresh));
    }

    /// Shows `rows` as they are at each scrape, in place of any earlier table of that name.
    pub fn table<R, const LABELS: usize>(
        &self,
        page: Page,
        table: &'static Table<R, LABELS>,
        rows: impl Fn() -> Vec<R> + Send + Sync + 'static,
    ) {
        self.tables.lock().insert(table.name, (page, Arc::new(move || Box::new(table.print(rows())))));
    }

    /// The page in Prometheus' text format, in pieces that are made as they are taken.
    pub fn pieces(&self, page: Page) -> prometheus::Result<impl Iterator<Item = String> + use<>> {
        let refreshes: Vec<_> = self.refreshes.lock().values().cloned().collect();
        refreshes.iter().for_each(|refresh| refresh());
        let families = prometheus::TextEncoder::new().encode_to_string(&self.registry(page).gather())?;
        let tables: Vec<_> = self.tables.lock().values().filter(|(its, _)| *its == page).cloned().collect();
        Ok(iter::once(families).chain(tables.into_iter().flat_map(|(_, print)| print())))
    }

    pub fn render(&self, page: Page) -> prometheus::Result<String> {
        self.pieces(page).map(Iterator::collect)
    }

    fn registry(&self, page: Page) -> &Registry {
        match page {
            Page::Main => &self.main,
            Page::Internal => &self.internal,
        }
    }
}
