//! When a node is decided, and when what was decided is written.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use headroom_model::{
    Key, Options, Timestamp,
    views::{Node, NodeMetric, topology::Topology},
};
use headroom_runtime::{
    Change, Dependencies, Desired, Event, LiveCheck, ReconcileContext, Reconciler, Store, Subscription,
};
use headroom_settings::InForce;
use prometheus::IntCounter;

use crate::{
    Decider, Decision, Problem, State, announce,
    decision::lends,
    desired::{Gap, LENT, ORIGIN_ANNOTATION, Target},
    metrics,
    plugins::{self, Observer},
};

/// What was last decided for a node. The reconciler publishes these in a store, by node name.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeLending {
    pub state: State,
}

pub struct Lender {
    decider: Decider,
    settings: Subscription<InForce>,
    nodes: Subscription<Node>,
    metrics: Subscription<NodeMetric>,
    topologies: Store<Topology>,
    observers: Vec<Observer>,
    decisions: Store<NodeLending>,
    records: HashMap<Key, Record>,
    withdrawals: IntCounter,
    /// When this actor started, if that looked like the end of an outage.
    after_outage: Option<Timestamp>,
    /// A shadow allows for the write threshold, so a minor gap never counts.
    shadow: bool,
}

/// What is remembered of a node between decisions.
struct Record {
    /// Whether its status had lent resources, or `None` if it had neither those nor any sign of having had them.
    lends: Option<bool>,
    /// The last state in which it was not to lend.
    idle_state: Option<State>,
    node: Drift,
    zones: Drift,
}

/// Since when an object's lent amounts have stood as they are, whoever wrote them.
#[derive(Clone, Copy)]
struct Drift {
    fingerprint: u64,
    since: Timestamp,
    /// False until we have seen them change.
    seen: bool,
}

impl Drift {
    fn new(amounts: impl Hash, now: Timestamp) -> Self {
        Self { fingerprint: hash(amounts), since: now, seen: false }
    }

    fn update(&mut self, current: Self) {
        if current.fingerprint != self.fingerprint {
            *self = Self { seen: true, ..current };
        }
    }

    /// When a minor gap is worth a write. After a start every node would come due at once, so each waits up to a
    /// quarter longer, by its name.
    fn due(self, name: &Key, threshold: Duration) -> Timestamp {
        let spread = if self.seen { Duration::ZERO } else { threshold / 4000 * (hash(name) % 1000) as u32 };
        self.since.checked_add(threshold + spread).unwrap_or(Timestamp::MAX)
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Lender {
    pub fn new(dependencies: &Dependencies, options: &Options) -> Self {
        let (decider, now) = (Decider::new(dependencies.handle, options), dependencies.handle.clock.now());
        let (nodes, decisions) = (dependencies.subscribe::<Node>(), dependencies.handle.store::<NodeLending>());
        decisions.retain(|name| nodes.get(name.as_str()).is_some());
        Self {
            after_outage: decider.finds_general_silence(&nodes.all(), now).then_some(now),
            decider,
            settings: dependencies.subscribe(),
            nodes,
            metrics: dependencies.subscribe(),
            topologies: dependencies.handle.store(),
            observers: plugins::kinds(options).iter().map(|kind| (kind.observer)(dependencies)).collect(),
            decisions,
            records: HashMap::new(),
            withdrawals: metrics::register(dependencies.handle),
            shadow: options.shadow,
        }
    }

    /// Announces a node that has stopped or resumed lending. That goes by its status, so a lost reply hides nothing.
    fn remember(
        &mut self,
        name: &Key,
        node: &Node,
        topology: Option<&Topology>,
        decision: &Decision,
        cx: &mut ReconcileContext,
    ) -> [Drift; 2] {
        let (origin, now) = (node.annotations.get(ORIGIN_ANNOTATION), cx.now());
        let zones =
            topology.iter().flat_map(|topology| &topology.zones).map(|zone| (zone.batch_cpu, zone.batch_memory));
        let zones = Drift::new(zones.collect::<Vec<_>>(), now);
        let amounts = Drift::new((LENT.map(|resource| node.allocatable.get(resource)), origin), now);
        let lends = Some(lends(node)).filter(|lends| *lends || origin.is_some());

        let record =
            self.records.entry(name.clone()).or_insert(Record { lends, idle_state: None, node: amounts, zones });
        match (std::mem::replace(&mut record.lends, lends), lends) {
            (Some(true), Some(false) | None) => {
                self.withdrawals.inc();
                cx.report(announce::stopped(name, decision, now));
            }
            (Some(false), Some(true)) => cx.report(announce::resumed(name, record.idle_state.take())),
            _ => {}
        }
        if decision.state != State::Lending {
            record.idle_state = Some(decision.state);
        }
        record.node.update(amounts);
        record.zones.update(zones);
        [record.node, record.zones]
    }

    fn submit<T: Target>(
        &self,
        name: &Key,
        target: T,
        stored: &T::View,
        drift: Drift,
        why: &Decision,
        cx: &mut ReconcileContext,
    ) {
        let (gap, due) = (target.gap(stored), drift.due(name, why.colocation.update_time_threshold));
        let overdue = gap == Gap::Minor && !self.shadow && due <= cx.now();
        if gap == Gap::Minor && !self.shadow && !overdue {
            cx.enqueue_at(name.clone(), due);
        }
        let outage_grace = 2 * why.colocation.report_interval;
        let grace =
            self.after_outage.and_then(|start| start.checked_add(outage_grace).ok()).filter(|end| *end > cx.now());
        if let Some(end) = grace.filter(|_| why.state == State::StaleReport && target.withdraws_from(stored)) {
            cx.enqueue_at(name.clone(), end);
            return cx.retract::<T::View>(name.clone());
        }
        let silence = why.state.is_withdrawn().then(|| Silence {
            metrics: self.metrics.clone(),
            name: name.clone(),
            seen: why.metric.clone(),
            outage_grace,
        });
        if overdue {
            cx.ensure_in_backlog(name.clone(), Wanted { target, least: Gap::Minor, silence });
        } else {
            cx.ensure(name.clone(), Wanted { target, least: Gap::Major, silence });
        }
    }
}

impl Reconciler for Lender {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        // A pod change alone decides nothing: the next report does, so that lent amounts swing less.
        if self.settings.changed() {
            self.nodes.all().into_iter().for_each(|(name, _)| cx.enqueue_backlog(name));
        }
        self.nodes.drain(|update| cx.enqueue(update.key.clone()));
        self.metrics.drain(|update| {
            // A withdrawal's premise is the whole NodeMetric, so there a change of spec counts too.
            let is_withdrawn = || self.decisions.get(update.key.as_str()).is_some_and(|last| last.state.is_withdrawn());
            if update.changes(|metric| (&metric.report, metric.empty_since)) || is_withdrawn() {
                cx.enqueue(update.key.clone());
            }
        });
        self.observers.iter_mut().for_each(|observe| observe(cx));
    }

    fn reconcile(&mut self, name: &Key, cx: &mut ReconcileContext) {
        let Some(node) = self.nodes.get(name.as_str()) else {
            self.records.remove(name);
            self.decisions.publish(name.clone(), None);
            cx.retract::<Node>(name.clone());
            return cx.retract::<Topology>(name.clone());
        };
        let now = cx.now();
        let mut decision = self.decider.decide(name, &node, now);
        self.decisions.publish(name.clone(), Some(NodeLending { state: decision.state }));
        for Problem(problem) in &decision.problems {
            cx.report(Event::warning::<Node>(name, announce::COMPONENT, "InvalidNodeSetting", problem));
        }
        announce::clock_skew(name, &decision, now).into_iter().for_each(|event| cx.report(event));
        if let Some(expires) = decision.expires {
            cx.enqueue_at(name.clone(), expires);
        }

        let topology = self.topologies.get(name.as_str());
        let [node_drift, zone_drift] = self.remember(name, &node, topology.as_deref(), &decision, cx);
        self.submit(name, decision.node.clone(), &node, node_drift, &decision, cx);
        match decision.zones.take().zip(topology) {
            Some((zones, stored)) => self.submit(name, zones, &stored, zone_drift, &decision, cx),
            None => cx.retract::<Topology>(name.clone()),
        }
    }
}

/// The agent's silence, as we saw it. Our own watch may be what is silent, so a live read must agree.
struct Silence {
    metrics: Store<NodeMetric>,
    name: Key,
    seen: Option<Arc<NodeMetric>>,
    /// How long agents get to report again after an outage of the API server.
    outage_grace: Duration,
}

struct Wanted<T> {
    target: T,
    /// The smallest gap that is written.
    least: Gap,
    silence: Option<Silence>,
}

impl<T: Target> Desired for Wanted<T> {
    type View = T::View;

    fn change(&self, stored: Option<&T::View>) -> Option<Change> {
        let stored = stored.filter(|stored| self.target.gap(stored) >= self.least)?;
        let change = self.target.change(stored);
        Some(match self.silence.as_ref().filter(|_| self.target.withdraws_from(stored)) {
            Some(Silence { metrics, name, seen, outage_grace }) => {
                change.provided(LiveCheck::new(metrics.clone(), name.clone(), seen.clone()).after_calm(*outage_grace))
            }
            None => change,
        })
    }
}
