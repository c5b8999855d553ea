//! The reconciler for "one object a node, named after it": created, repaired and removed with its node.

use std::marker::PhantomData;

use headroom_model::{Key, View, views::Node};

use crate::{Change, Child, Desired, Feed, Premise, Reconciler, Store, Turn, Update, Watch, Wiring};

/// What such an object should hold.
pub trait PerNode: Unpin + 'static {
    type View: View;

    /// Drains its own feeds, and tells whether every node must be decided anew.
    fn observe(&mut self) -> bool;

    /// Whether this update of the object itself can call for a repair.
    fn concerns(update: &Update<Self::View>) -> bool;

    /// Of the node, only its labels and annotations may matter.
    fn desire(&mut self, name: &Key, node: &Node, turn: &mut Turn) -> impl Desired<View = Self::View> + use<Self>;
}

impl Child {
    pub fn per_node<P: PerNode>(name: &'static str, factory: impl Fn(&Wiring) -> P + Send + Sync + 'static) -> Self {
        let keeper = move |wiring: &Wiring| Keeper {
            rules: factory(wiring),
            nodes: wiring.feed(),
            objects: wiring.patient_feed(|update| !calls_for_repair::<P>(update)),
        };
        Self::reconciler(name, keeper).needs(Watch::all::<Node>()).needs(Watch::all::<P::View>())
    }
}

struct Keeper<P: PerNode> {
    rules: P,
    nodes: Feed<Node>,
    objects: Feed<P::View>,
}

impl<P: PerNode> Reconciler for Keeper<P> {
    fn observe(&mut self, turn: &mut Turn) {
        if self.rules.observe() {
            self.nodes.all().into_iter().for_each(|(name, _)| turn.enqueue_backlog(name));
        }
        self.nodes.drain(|update| {
            if update.changes(|node| (&node.labels, &node.annotations)) {
                turn.enqueue(update.key.clone());
            }
        });
        self.objects.drain(|update| {
            if calls_for_repair::<P>(update) {
                turn.enqueue(update.key.clone());
            }
        });
    }

    fn reconcile(&mut self, name: &Key, turn: &mut Turn) {
        match self.nodes.get(name.as_str()) {
            Some(node) => {
                let desired = self.rules.desire(name, &node, turn);
                turn.ensure(name.clone(), desired);
            }
            None => {
                let orphan = Orphan::<P::View> { nodes: self.nodes.clone(), name: name.clone(), view: PhantomData };
                turn.ensure(name.clone(), orphan);
            }
        }
    }
}

/// Equal views mean a recreated object, for which the writer has dropped what was wanted of the old one.
fn calls_for_repair<P: PerNode>(update: &Update<P::View>) -> bool {
    update.changes(|_| ()) || update.old == update.new || P::concerns(update)
}

/// An object whose node seems gone. The node watch may only be behind, so the server is asked first.
struct Orphan<V> {
    nodes: Store<Node>,
    name: Key,
    view: PhantomData<V>,
}

impl<V: View> Desired for Orphan<V> {
    type View = V;

    fn change(&self, stored: Option<&V>) -> Option<Change> {
        stored.map(|_| Change::delete().provided(Premise::new(self.nodes.clone(), self.name.clone(), None)))
    }
}
