//! One node's decision: whether it lends, and the fields that each plugin wants stored.

use std::sync::Arc;

use headroom_model::{
    Compute, Key, Options, Timestamp,
    gates::Gates,
    names,
    reservation::Reservation,
    settings::{Colocation, Settings, Validity},
    views::{Node, NodeMetric, Pod, device::Device, node_metric::Report, topology::Topology},
};
use headroom_runtime::{Handle, Index, Store};
use headroom_settings::InForce;
use serde::Serialize;

use crate::{
    Batch, Mid,
    desired::{NodeTarget, ZonesTarget},
    forecast::{Forecast, Forecaster},
    formula::Load,
    plugins::{self, Plugin},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Lending,
    /// koordlet's reports have had no usage since start-up, so what is lent stays until `degradeTimeMinutes`.
    AwaitingUsage,
    /// Withdrawn: koordlet has not reported a usage.
    NoReport,
    /// Withdrawn: the report is older than `degradeTimeMinutes`.
    StaleReport,
    /// Colocation is off for this node.
    Disabled,
    /// `colocation-config` has been broken or missing since start-up, so the node stays as stored.
    Frozen,
}

impl State {
    pub fn is_withdrawn(self) -> bool {
        matches!(self, Self::NoReport | Self::StaleReport)
    }
}

/// Something wrong in the node's own labels, annotations or ratios.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem(pub String);

#[derive(Debug)]
pub struct Decision {
    pub state: State,
    pub colocation: Colocation,
    /// The NodeMetric that the decision was computed from.
    pub metric: Option<Arc<NodeMetric>>,
    /// When the report turns stale, if it has not yet.
    pub expires: Option<Timestamp>,
    /// What uses the node; only while it lends.
    pub load: Option<Load>,
    /// The ratio that scales batch CPU, where there is one.
    pub normalization: Option<f64>,
    pub mid: Option<Mid>,
    pub batch: Option<Batch>,
    /// Only while it lends at a stated risk.
    pub forecast: Option<Forecast>,
    pub node: NodeTarget,
    pub zones: Option<ZonesTarget>,
    pub problems: Vec<Problem>,
}

impl Decision {
    pub fn report(&self) -> Option<&Report> {
        self.metric.as_ref()?.report.as_deref()
    }

    pub(crate) fn ignore(&mut self, annotation: &str, cause: impl std::fmt::Display) {
        self.problems.push(Problem(format!("{annotation}: {cause}; it is ignored")));
    }
}

/// What every plugin sees.
pub(crate) struct Inputs<'a> {
    pub name: &'a Key,
    pub node: &'a Node,
    pub settings: &'a Settings,
    pub topology: Option<&'a Topology>,
    pub devices: &'a Store<Device>,
    pub forecaster: &'a Forecaster,
    pub gates: Gates,
    pub now: Timestamp,
    /// Whether colocation is known to be on. Only then are ratios and devices updated.
    pub enabled: bool,
}

/// The enabled plugins, reading the handle's stores.
pub struct Decider {
    plugins: Vec<&'static Plugin>,
    gates: Gates,
    topologies: Store<Topology>,
    devices: Store<Device>,
    pub(crate) forecaster: Forecaster,
    settings: Store<InForce>,
    metrics: Store<NodeMetric>,
    pods: Store<Pod>,
}

impl Decider {
    pub fn new(handle: &Handle, options: &Options) -> Self {
        Self {
            plugins: plugins::enabled(options).collect(),
            gates: options.gates,
            topologies: handle.store(),
            devices: handle.store(),
            forecaster: Forecaster::new(handle),
            settings: handle.store(),
            pods: handle.store(),
            metrics: handle.store(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        InForce::settings(&self.settings)
    }

    /// Whether most reports, and at least three, are stale. That suggests an outage of the API server that ended just
    /// before start-up.
    pub(crate) fn most_reports_are_stale(&self, nodes: &[(Key, Arc<Node>)], now: Timestamp) -> bool {
        let settings = self.settings();
        let is_stale = |(name, node): &(Key, Arc<Node>)| {
            let made = self.metrics.get(name.as_str())?.report.as_ref()?.made(now);
            Some(now > expiry(made, &settings.colocation(node).value))
        };
        let (stale, fresh): (Vec<bool>, Vec<bool>) = nodes.iter().filter_map(is_stale).partition(|stale| *stale);
        stale.len() > fresh.len().max(2)
    }

    pub fn decide(&self, name: &Key, node: &Node, now: Timestamp) -> Decision {
        let settings = self.settings();
        let given = settings.colocation(node);
        let (colocation, known) = (given.value, given.validity != Validity::Unknown);
        let metric = self.metrics.get(name.as_str());
        let report = metric.as_ref().and_then(|metric| metric.report.as_ref());
        let empty_since = metric.as_ref().and_then(|metric| metric.empty_since).filter(|_| lends(node));
        let expires = report.map(|report| report.made(now)).or(empty_since).map(|time| expiry(time, &colocation));
        let state = match expires {
            _ if known && !colocation.enabled => State::Disabled,
            Some(expires) if now <= expires && report.is_none() => State::AwaitingUsage,
            _ if report.is_none() => State::NoReport,
            Some(expires) if now > expires => State::StaleReport,
            _ if known => State::Lending,
            _ => State::Frozen,
        };
        let mut decision = Decision {
            state,
            colocation,
            metric: metric.clone(),
            expires: expires.filter(|_| matches!(state, State::Lending | State::AwaitingUsage | State::Frozen)),
            load: None,
            normalization: None,
            mid: None,
            batch: None,
            forecast: None,
            node: NodeTarget::new(colocation.diff_threshold),
            zones: None,
            problems: given.problems.iter().map(|it| Problem(format!("{it}; {}", it.effect))).collect(),
        };
        if let Some(report) = report.filter(|_| state == State::Lending) {
            let reservation = Reservation::of(&node.annotations).unwrap_or_else(|error| {
                decision.ignore(names::RESERVATION_ANNOTATION, error);
                Reservation::default()
            });
            let load = |pods: &[_]| Load::new(node, Compute::from(&reservation.resources), report, pods);
            decision.load = Some(self.pods.visit_by(Index::NODE, name.as_str(), load));
        }
        if state != State::Frozen {
            let (topology, enabled) = (self.topologies.get(name.as_str()), known && colocation.enabled);
            let (topology, Self { devices, forecaster, gates, .. }) = (topology.as_deref(), self);
            let inputs =
                Inputs { name, node, settings: &settings, topology, devices, forecaster, gates: *gates, now, enabled };
            self.plugins.iter().for_each(|plugin| (plugin.decide)(&inputs, &mut decision));
        }
        decision
    }
}

/// Whether the node's status has any lent resource.
pub fn lends(node: &Node) -> bool {
    names::LENT.iter().any(|resource| node.allocatable.get(resource).is_some())
}

fn expiry(made: Timestamp, colocation: &Colocation) -> Timestamp {
    made.checked_add(colocation.degrade_time).unwrap_or(Timestamp::MAX)
}
