//! The actor behind `headroom record`. It watches what the given controllers read, and sends on every change.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use futures::channel::mpsc::UnboundedSender;
use headroom_input::format;
use headroom_model::{Key, Timestamp};
use headroom_runtime::{Child, ReconcileContext, Reconciler, RecordedChanges, Watch};

/// The watch events seen at one time, as type and object.
pub struct Batch {
    pub time: Timestamp,
    /// Whether it lists every object, and so opens a recording. The first batch does.
    pub is_snapshot: bool,
    pub events: Vec<(&'static str, Arc<str>)>,
}

impl Batch {
    pub fn write(&self, out: &mut dyn io::Write) -> io::Result<()> {
        self.events.iter().try_for_each(|(r#type, object)| format::write_event(out, r#type, self.time, object))
    }
}

/// With a `period`, it sends a new snapshot that often.
pub fn recorder(controllers: &[Child], period: Option<Duration>, batches: UnboundedSender<Batch>) -> Child {
    let watches: Vec<_> = crate::watches(controllers).into_iter().map(Watch::recorded).collect();
    let subscribed = watches.clone();
    let child = Child::reconciler("recorder", move |dependencies| Recorder {
        kinds: subscribed.iter().map(|watch| (watch.recorded_changes(dependencies), BTreeSet::new())).collect(),
        batches: batches.clone(),
        period,
        next_snapshot: None,
    });
    watches.into_iter().fold(child, Child::wants)
}

struct Recorder {
    /// The changes to each kind, and its objects.
    kinds: Vec<(RecordedChanges, BTreeSet<Arc<str>>)>,
    batches: UnboundedSender<Batch>,
    period: Option<Duration>,
    /// `None` until the first one.
    next_snapshot: Option<Timestamp>,
}

impl Reconciler for Recorder {
    fn observe(&mut self, cx: &mut ReconcileContext) {
        let (time, mut events) = (cx.now(), Vec::new());
        for (drain, objects) in &mut self.kinds {
            drain(&mut |old, new| {
                old.iter().for_each(|old| _ = objects.remove(old));
                objects.extend(new.clone());
                match new {
                    Some(new) => events.push((if old.is_some() { "MODIFIED" } else { "ADDED" }, new)),
                    None => events.extend(old.map(|old| ("DELETED", old))),
                }
            });
        }
        let is_snapshot = self.next_snapshot.is_none_or(|due| due <= time);
        if is_snapshot {
            events =
                self.kinds.iter().flat_map(|(_, objects)| objects).map(|object| ("ADDED", object.clone())).collect();
            self.next_snapshot = self.period.and_then(|period| time.checked_add(period).ok()).or(Some(Timestamp::MAX));
            cx.enqueue("timer".into());
        }
        self.batches.unbounded_send(Batch { time, is_snapshot, events }).ok();
    }

    /// The timer's only purpose is to call `observe`.
    fn reconcile(&mut self, timer: &Key, cx: &mut ReconcileContext) {
        self.next_snapshot.into_iter().for_each(|due| cx.enqueue_at(timer.clone(), due));
    }
}
