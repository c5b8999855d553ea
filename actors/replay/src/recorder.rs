//! The actor behind `headroom record`. It watches what the given controllers read, and sends on every change.

use std::{io, sync::Arc};

use futures::channel::mpsc::UnboundedSender;
use headroom_input::format;
use headroom_model::{Key, Timestamp};
use headroom_runtime::{Child, ReconcileContext, Reconciler, RecordedChanges, Watch};

/// The watch events seen at one time, as type and object. The first batch lists every object.
pub struct Batch {
    pub time: Timestamp,
    pub events: Vec<(&'static str, Arc<str>)>,
}

impl Batch {
    pub fn write(&self, out: &mut dyn io::Write) -> io::Result<()> {
        self.events.iter().try_for_each(|(r#type, object)| format::write_event(out, r#type, self.time, object))
    }
}

pub fn recorder(controllers: &[Child], batches: UnboundedSender<Batch>) -> Child {
    let watches: Vec<_> = crate::watches(controllers).into_iter().map(Watch::recorded).collect();
    let subscribed = watches.clone();
    let child = Child::reconciler("recorder", move |dependencies| Recorder {
        changes: subscribed.iter().map(|watch| watch.recorded_changes(dependencies)).collect(),
        batches: batches.clone(),
        has_listed: false,
    });
    watches.into_iter().fold(child, Child::wants)
}

struct Recorder {
    changes: Vec<RecordedChanges>,
    batches: UnboundedSender<Batch>,
    has_listed: bool,
}

impl Reconciler for Recorder {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        let mut events = Vec::new();
        for drain in &mut self.changes {
            drain(&mut |old, new| match new {
                Some(new) => events.push((if old.is_some() { "MODIFIED" } else { "ADDED" }, new)),
                None => events.extend(old.map(|old| ("DELETED", old))),
            });
        }
        if !std::mem::replace(&mut self.has_listed, true) {
            // In a replay, the opening snapshot ends at the first event that is not ADDED.
            events.sort_by_key(|(r#type, _)| *r#type != "ADDED");
        }
        self.batches.unbounded_send(Batch { time: cx.now(), events }).ok();
    }

    fn reconcile(&mut self, _: &Key, _: &mut ReconcileContext) {}
}
