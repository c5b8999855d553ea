//! When a node is decided, and when what was decided is written.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use ahash::HashMap;
use headroom_model::{
    Key, Options, Timestamp,
    names::ORIGIN_ANNOTATION,
    views::{Node, NodeMetric, device::Device, node_slo::NodeSlo, topology::Topology},
};
use headroom_runtime::{
    Change, Dependencies, Desired, Event, LiveCheck, ReconcileContext, Reconciler, Store, Subscription,
};
use headroom_settings::InForce;
use prometheus::IntCounter;

use crate::{
    Decider, Decision, Problem, State,
    decision::lends,
    desired::{Difference, LENT, Target},
    events,
    forecast::Learned,
    metrics,
    overruns::Overruns,
};

/// What was last decided for a node. The reconciler publishes these in a store, by node name.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeLending {
    pub state: State,
}

pub struct NodeReconciler {
    decider: Decider,
    settings: Subscription<InForce>,
    nodes: Subscription<Node>,
    metrics: Subscription<NodeMetric>,
    topologies: Subscription<Topology>,
    devices: Subscription<Device>,
    devices_synced: bool,
    slos: Subscription<NodeSlo>,
    decisions: Store<NodeLending>,
    records: HashMap<Key, Record>,
    withdrawals: IntCounter,
    overruns: Overruns,
    /// When this actor started, if that looked like the end of an outage.
    after_outage: Option<Timestamp>,
    /// In shadow mode a difference under the write threshold counts as agreement, so it is never submitted.
    /// Nor is a history.
    shadow: bool,
}

/// What is remembered of a node between decisions.
struct Record {
    /// Whether its status had lent resources, or `None` if it had neither those nor any sign of having had them.
    lends: Option<bool>,
    /// The last state in which it was not to lend.
    idle_state: Option<State>,
    node: LastChange,
    zones: LastChange,
}

/// When an object's lent amounts last changed, whoever wrote them.
#[derive(Clone, Copy)]
struct LastChange {
    fingerprint: u64,
    since: Timestamp,
    /// False until we have seen them change.
    seen: bool,
}

impl LastChange {
    fn new(amounts: impl Hash, now: Timestamp) -> Self {
        Self { fingerprint: ahash::RandomState::with_seeds(0, 0, 0, 0).hash_one(amounts), since: now, seen: false }
    }

    fn update(&mut self, current: Self) {
        if current.fingerprint != self.fingerprint {
            *self = Self { seen: true, ..current };
        }
    }

    /// When a minor difference is written. After start-up all nodes would be due at once, so each waits up to a quarter
    /// longer, by a hash of its name.
    fn due(self, name: &Key, threshold: Duration) -> Timestamp {
        let spread = if self.seen { Duration::ZERO } else { threshold / 4000 * (hash(name) % 1000) as u32 };
        self.since.checked_add(threshold + spread).unwrap_or(Timestamp::MAX)
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl NodeReconciler {
    pub fn new(dependencies: &Dependencies, options: &Options) -> Self {
        let (decider, now) = (Decider::new(dependencies.handle, options), dependencies.handle.clock.now());
        let (nodes, decisions) = (dependencies.subscribe::<Node>(), dependencies.handle.store::<NodeLending>());
        decisions.retain(|name| nodes.get(name.as_str()).is_some());
        dependencies.handle.store::<Learned>().retain(|name| nodes.get(name.as_str()).is_some());
        Self {
            after_outage: decider.most_reports_are_stale(&nodes.all(), now).then_some(now),
            decider,
            settings: dependencies.subscribe(),
            nodes,
            metrics: dependencies.subscribe(),
            topologies: dependencies.subscribe(),
            devices: dependencies.subscribe(),
            devices_synced: false,
            slos: dependencies.subscribe(),
            decisions,
            records: HashMap::default(),
            withdrawals: metrics::register(dependencies.handle),
            overruns: Overruns::new(dependencies.handle),
            shadow: options.shadow,
        }
    }

    /// Updates the node's record, and reports an Event if it has stopped or resumed lending. That is read from its
    /// status, and not from our writes, whose replies can be lost.
    fn remember(&mut self, name: &Key, node: &Node, decision: &Decision, cx: &mut ReconcileContext) -> [LastChange; 2] {
        let topology = self.topologies.get(name.as_str());
        let (origin, now) = (node.annotations.get(ORIGIN_ANNOTATION), cx.now());
        let zones =
            topology.iter().flat_map(|topology| &topology.zones).map(|zone| (zone.batch_cpu, zone.batch_memory));
        let zones = LastChange::new(zones.collect::<Vec<_>>(), now);
        let amounts = LastChange::new((LENT.map(|resource| node.allocatable.get(resource)), origin), now);
        let lends = Some(lends(node)).filter(|lends| *lends || origin.is_some());

        let record =
            self.records.entry(name.clone()).or_insert(Record { lends, idle_state: None, node: amounts, zones });
        match (std::mem::replace(&mut record.lends, lends), lends) {
            (Some(true), Some(false) | None) => {
                self.withdrawals.inc();
                cx.report(events::stopped(name, decision, now));
            }
            (Some(false), Some(true)) => cx.report(events::resumed(name, record.idle_state.take())),
            _ => {}
        }
        if decision.state != State::Lending {
            record.idle_state = Some(decision.state);
        }
        record.node.update(amounts);
        record.zones.update(zones);
        [record.node, record.zones]
    }

    /// A node keeps its history while it does not lend, for as long as the setting may still apply to it.
    fn keep_history(&self, name: &Key, decision: &Decision, cx: &mut ReconcileContext) {
        let forecaster = &self.decider.forecaster;
        match &decision.forecast {
            Some(forecast) if forecaster.keep(name, forecast, cx) && !self.shadow => forecaster.save(name, cx),
            None if decision.state == State::Lending => forecaster.forget(name, cx),
            _ => {}
        }
    }

    fn submit<T: Target + Clone>(
        &self,
        name: &Key,
        target: &T,
        stored: &T::View,
        last_change: LastChange,
        decision: &Decision,
        cx: &mut ReconcileContext,
    ) {
        let (difference, due) =
            (target.difference(stored), last_change.due(name, decision.colocation.update_time_threshold));
        let overdue = difference == Difference::Minor && !self.shadow && due <= cx.now();
        if difference == Difference::Minor && !self.shadow && !overdue {
            cx.enqueue_at(name.clone(), due);
        }
        let outage_grace = 2 * decision.colocation.report_interval;
        let grace =
            self.after_outage.and_then(|start| start.checked_add(outage_grace).ok()).filter(|end| *end > cx.now());
        if let Some(end) = grace.filter(|_| decision.state == State::StaleReport && target.withdraws_from(stored)) {
            cx.enqueue_at(name.clone(), end);
            return cx.retract::<T::View>(name.clone());
        }
        let least = if overdue { Difference::Minor } else { Difference::Major };
        if difference < least {
            return cx.skip::<T::View>(name.clone());
        }
        let live_check =
            decision.state.is_withdrawn().then(|| (self.metrics.clone(), name.clone(), decision.metric.clone()));
        let wanted = DesiredWrite { target: target.clone(), least, live_check, outage_grace };
        if overdue { cx.ensure_in_backlog(name.clone(), wanted) } else { cx.ensure(name.clone(), wanted) }
    }
}

impl Reconciler for NodeReconciler {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        // A pod change alone decides nothing: the next report does, so that lent amounts swing less.
        let was_synced = std::mem::replace(&mut self.devices_synced, self.devices.is_synced());
        if self.settings.changed() || was_synced != self.devices_synced {
            self.nodes.all().into_iter().for_each(|(name, _)| cx.enqueue_backlog(name));
        }
        self.nodes.drain(|update| cx.enqueue(update.key.clone()));
        self.metrics.drain(|update| {
            // A withdrawal's live check compares the whole NodeMetric, so there a change of spec counts too.
            let is_withdrawn = || self.decisions.get(update.key.as_str()).is_some_and(|last| last.state.is_withdrawn());
            if update.changes(|metric| (&metric.report, metric.empty_since)) || is_withdrawn() {
                cx.enqueue(update.key.clone());
            }
        });
        self.topologies.drain(|update| cx.enqueue(update.key.clone()));
        self.devices.drain(|update| cx.enqueue(update.key.clone()));
        self.slos.drain(|update| {
            if update.new.as_ref().is_some_and(|slo| slo.history.is_none()) && self.decider.forecaster.has(&update.key)
            {
                cx.enqueue(update.key.clone());
            }
        });
    }

    fn reconcile(&mut self, name: &Key, cx: &mut ReconcileContext) {
        let Some(node) = self.nodes.get(name.as_str()) else {
            self.records.remove(name);
            self.overruns.forget(name);
            self.decider.forecaster.forget(name, cx);
            self.decisions.publish(name.clone(), None);
            cx.retract::<Node>(name.clone());
            return cx.retract::<Topology>(name.clone());
        };
        let now = cx.now();
        let decision = self.decider.decide(name, &node, now);
        if self.decisions.get(name.as_str()).is_none_or(|last| last.state != decision.state) {
            self.decisions.publish(name.clone(), Some(NodeLending { state: decision.state }));
        }
        for Problem(problem) in &decision.problems {
            cx.report(Event::warning::<Node>(name, events::COMPONENT, "InvalidNodeSetting", problem));
        }
        events::clock_skew(name, &decision, now).into_iter().for_each(|event| cx.report(event));
        if let Some(expires) = decision.expires {
            cx.enqueue_at(name.clone(), expires);
        }

        self.keep_history(name, &decision, cx);
        self.overruns.observe(name, &node, &decision, &self.decider.settings(), now);
        let [node_change, zone_change] = self.remember(name, &node, &decision, cx);
        self.submit(name, &decision.node, &node, node_change, &decision, cx);
        match decision.zones.as_ref().zip(self.topologies.get(name.as_str())) {
            Some((zones, stored)) => self.submit(name, zones, &stored, zone_change, &decision, cx),
            None => cx.retract::<Topology>(name.clone()),
        }
    }
}

struct DesiredWrite<T> {
    target: T,
    /// The smallest difference that is written.
    least: Difference,
    /// The stale NodeMetric behind a withdrawal. Our own watch may have stalled, so a live read must find the same.
    live_check: Option<(Store<NodeMetric>, Key, Option<Arc<NodeMetric>>)>,
    /// How long koordlet gets to report again after an outage of the API server.
    outage_grace: Duration,
}

impl<T: Target> Desired for DesiredWrite<T> {
    type View = T::View;

    fn differs(&self, stored: Option<&T::View>) -> bool {
        stored.is_some_and(|stored| self.target.difference(stored) >= self.least)
    }

    fn change(&self, stored: Option<&T::View>) -> Option<Change> {
        let stored = stored.filter(|_| self.differs(stored))?;
        let change = self.target.change(stored);
        let Some((metrics, name, seen)) = self.live_check.clone().filter(|_| self.target.withdraws_from(stored)) else {
            return Some(change);
        };
        Some(change.with_live_check(LiveCheck::new(metrics, name, seen).after_outage(self.outage_grace)))
    }
}
