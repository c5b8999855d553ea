//! The actor behind `headroom record`. It watches what the given controllers read, and sends on every change.

use std::sync::Arc;

use futures::channel::mpsc::UnboundedSender;
use headroom_input::format::EventType;
use headroom_model::{Key, Timestamp};
use headroom_runtime::{Child, ReconcileContext, Reconciler, RecordedChanges, Watch};

/// What changed at one moment. The first has every object.
pub struct Moment {
    pub time: Timestamp,
    pub events: Vec<(EventType, Arc<str>)>,
}

pub fn recorder(controllers: &[Child], moments: UnboundedSender<Moment>) -> Child {
    let watches: Vec<_> = crate::watches(controllers).into_iter().map(Watch::recorded).collect();
    let subscribed = watches.clone();
    let child = Child::reconciler("recorder", move |dependencies| Recorder {
        changes: subscribed.iter().map(|watch| watch.recorded_changes(dependencies)).collect(),
        moments: moments.clone(),
        has_opened: false,
    });
    watches.into_iter().fold(child, Child::wants)
}

struct Recorder {
    changes: Vec<RecordedChanges>,
    moments: UnboundedSender<Moment>,
    has_opened: bool,
}

impl Reconciler for Recorder {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        let mut events = Vec::new();
        for drain in &mut self.changes {
            drain(&mut |old, new| {
                events.extend(match (old, new) {
                    (None, Some(new)) => Some((EventType::Added, new)),
                    (Some(_), Some(new)) => Some((EventType::Modified, new)),
                    (old, None) => old.map(|old| (EventType::Deleted, old)),
                });
            });
        }
        if !std::mem::replace(&mut self.has_opened, true) {
            // A replay takes the opening snapshot to end at the first change.
            events.sort_by_key(|(r#type, _)| *r#type != EventType::Added);
        }
        self.moments.unbounded_send(Moment { time: cx.now(), events }).ok();
    }

    fn reconcile(&mut self, _: &Key, _: &mut ReconcileContext) {}
}
