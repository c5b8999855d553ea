//! Raises Warning Events for the objects that steer the webhooks, which no webhook checks.

use headroom_model::{Key, View};
use headroom_runtime::{Child, Event, Feed, Reconciler, Turn, Watch};

type Warnings<V> = fn(&Key, &V) -> Vec<Event>;

pub fn reporter<V: View>(name: &'static str, watch: Watch, warnings: Warnings<V>) -> Child {
    Child::reconciler(name, move |wiring| Reporter { objects: wiring.feed(), warnings }).wants(watch)
}

struct Reporter<V> {
    objects: Feed<V>,
    warnings: Warnings<V>,
}

impl<V: View> Reconciler for Reporter<V> {
    fn observe(&mut self, turn: &mut Turn) {
        self.objects.drain(|update| turn.enqueue(update.key.clone()));
    }

    fn reconcile(&mut self, key: &Key, turn: &mut Turn) {
        let warnings = self.objects.get(key.as_str()).into_iter().flat_map(|object| (self.warnings)(key, &object));
        warnings.for_each(|warning| turn.report(warning));
    }
}
