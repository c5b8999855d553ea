//! What the NodeMetric and NodeSLO controllers share: one object a node, whose spec follows the settings.

mod patch;

use std::{marker::PhantomData, sync::Arc};

use headroom_model::{
    Key, View,
    settings::{Finding, Settings},
    views::Node,
};
use headroom_runtime::{
    Change, Child, Desired, Event, Feed, Page, PerNode, Store, Turn, Update, Watch, Wiring, cluster::ClusterError,
};
use prometheus::IntCounterVec;
use serde_json::{Value, json};

pub trait Spec: Send + Sync + Unpin + 'static {
    type View: View;

    /// As in `--controllers`, and in the names of its metrics.
    const CONTROLLER: &'static str;
    /// Whether others may write inside the spec's lists, which a patch replaces whole.
    const SHARES_LISTS: bool;

    fn stored(view: &Self::View) -> &Value;

    /// `stored` is null for a node that has no such object yet.
    fn decide(settings: &Settings, node: &Node, stored: &Value) -> Decision;
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// Whole, and as the server would store it: it equals the stored spec unless a write would change something.
    pub spec: Value,
    /// Faults in the node's own annotations.
    pub problems: Vec<Finding>,
    /// Each part's `reason` in the parse counter, and whether the settings could be followed in full for it.
    pub parts: Vec<(&'static str, bool)>,
}

pub fn controller<S: Spec>(slo_config: &Key) -> Child {
    let key = slo_config.clone();
    Child::per_node(S::CONTROLLER, move |wiring| Follower::<S>::new(wiring, key.clone()))
        .needs(Watch::one::<Settings>(slo_config))
}

struct Follower<S> {
    slo_config: Key,
    feed: Feed<Settings>,
    parses: IntCounterVec,
    inputs: Arc<Inputs>,
    spec: PhantomData<S>,
}

/// What all the nodes' objects are decided from, held once.
#[derive(Clone)]
struct Inputs {
    settings: Arc<Settings>,
    nodes: Store<Node>,
    writes: IntCounterVec,
}

impl<S: Spec> Follower<S> {
    fn new(wiring: &Wiring, slo_config: Key) -> Self {
        let counter = |name, help| {
            let name = format!("slo_controller_{}_{name}_count", S::CONTROLLER);
            wiring.handle.metrics.counter(Page::Internal, &name, help, &["status", "reason"])
        };
        let writes = counter("reconcile", "Attempts to create or update a node's object.");
        Self {
            slo_config,
            feed: wiring.feed(),
            parses: counter("spec_parse", "Parts of a node's spec, by whether the settings could be followed."),
            inputs: Arc::new(Inputs { settings: Arc::default(), nodes: wiring.handle.store(), writes }),
            spec: PhantomData,
        }
    }
}

fn count(counter: &IntCounterVec, reason: &str, succeeded: bool) {
    counter.with_label_values(&[if succeeded { "succeeded" } else { "failed" }, reason]).inc();
}

impl<S: Spec> PerNode for Follower<S> {
    type View = S::View;

    fn observe(&mut self) -> bool {
        let changed = self.feed.changed();
        if changed {
            Arc::make_mut(&mut self.inputs).settings = self.feed.get(self.slo_config.as_str()).unwrap_or_default();
        }
        changed
    }

    fn concerns(update: &Update<S::View>) -> bool {
        update.changes(S::stored)
    }

    fn desire(&mut self, name: &Key, node: &Node, turn: &mut Turn) -> impl Desired<View = S::View> + use<S> {
        let Decision { problems, parts, .. } = S::decide(&self.inputs.settings, node, &Value::Null);
        parts.into_iter().for_each(|(reason, followed)| count(&self.parses, reason, followed));
        for problem in problems {
            let (component, message) =
                (format!("{}-controller", S::CONTROLLER), format!("{problem} ({})", problem.effect));
            turn.report(Event::warning::<Node>(name, &component, "InvalidNodeSetting", message));
        }
        Wanted::<S> { node: name.clone(), inputs: self.inputs.clone(), spec: PhantomData }
    }
}

/// It keeps no spec of its own: what others own is taken from the object as it is when the write goes out.
struct Wanted<S> {
    node: Key,
    inputs: Arc<Inputs>,
    spec: PhantomData<S>,
}

impl<S: Spec> Desired for Wanted<S> {
    type View = S::View;

    fn change(&self, stored: Option<&S::View>) -> Option<Change> {
        let node = self.inputs.nodes.get(self.node.as_str())?;
        let spec = |stored| S::decide(&self.inputs.settings, &node, stored).spec;
        let Some(stored) = stored.map(S::stored) else {
            return Some(Change::create(json!({"spec": spec(&Value::Null)})));
        };
        let change = Change::patch(json!({"spec": patch::between(stored, &spec(stored))?}));
        Some(if S::SHARES_LISTS { change.if_unchanged() } else { change })
    }

    fn attempted(&self, verb: &str, result: Result<(), &ClusterError>) -> Option<Event> {
        let action = if verb == "create" { "create" } else { "update" };
        count(&self.inputs.writes, &format!("{action}{}", S::View::KIND), result.is_ok());
        None
    }
}
