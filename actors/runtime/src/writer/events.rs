//! Kubernetes Events: always logged, recorded once by the leader, and never retried.

use std::{
    collections::{HashMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use headroom_model::{Key, Kind, View, kind};
use prometheus::IntCounterVec;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Handle, Page,
    cluster::{Target, Write},
};

/// As long as the API server keeps an Event by default; a fault that lasts is then recorded again.
const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(3600);
/// A standby drops an older Event, which the leader of that time will have recorded.
const MAX_EVENT_AGE: Duration = Duration::from_secs(60);
/// After a 403 in one namespace, no Event is tried there for this long.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(600);
const MAX_WAITING: usize = 1000;
/// Past this many different Events in an hour, all are forgotten, and those that last are raised again.
const MAX_REMEMBERED: usize = 100_000;
const MAX_MESSAGE_CHARS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Event {
    kind: &'static Kind,
    key: Key,
    uid: fn(&Handle, &Key) -> Option<Box<str>>,
    warning: bool,
    component: String,
    reason: &'static str,
    message: String,
    repeats: bool,
}

impl Event {
    /// A Warning about a watched object. The same one is reported once an hour, so it can be raised on every reconcile.
    pub fn warning<V: View>(key: &Key, component: &str, reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            uid: |handle, key| handle.store::<V>().stored(key.as_str()).map(|stored| stored.uid),
            warning: true,
            ..Self::normal(V::KIND, key, component, reason, message)
        }
    }

    /// A Normal Event about a watched object, reported every time.
    pub fn notice<V: View>(key: &Key, component: &str, reason: &'static str, message: impl AsRef<str>) -> Self {
        Self { warning: false, ..Self::warning::<V>(key, component, reason, message).without_dedup() }
    }

    pub(crate) fn normal(
        kind: &'static Kind,
        key: &Key,
        component: &str,
        reason: &'static str,
        message: impl AsRef<str>,
    ) -> Self {
        let message = message.as_ref().chars().take(MAX_MESSAGE_CHARS).collect();
        let (key, component) = (key.clone(), component.into());
        Self { kind, key, uid: |_, _| None, warning: false, component, reason, message, repeats: false }
    }

    /// Skips deduplication, for an Event that reports on a user's edit.
    pub fn without_dedup(self) -> Self {
        Self { repeats: true, ..self }
    }

    /// The API server accepts an Event about a cluster-scoped object in `default` alone.
    pub(super) fn namespace(&self) -> &str {
        self.key.namespace().unwrap_or("default")
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.kind, &self.key, &self.component, self.reason, &self.message).hash(&mut hasher);
        hasher.finish()
    }
}

pub(super) struct Recorder {
    waiting: VecDeque<(Event, Instant)>,
    reported: HashMap<u64, Instant>,
    forbidden: HashMap<String, Instant>,
    sent: u64,
    /// A replay reports each fault once, however long it lasts.
    repeats_hourly: bool,
    counts: IntCounterVec,
}

impl Recorder {
    pub fn new(handle: &Handle) -> Self {
        let help = "Events by what became of them: raised (and logged), recorded, forbidden, failed or dropped.";
        let counts = handle.metrics.counter(Page::Main, "headroom_events_total", help, &["reason", "result"]);
        Self {
            waiting: VecDeque::new(),
            reported: HashMap::new(),
            forbidden: HashMap::new(),
            sent: 0,
            repeats_hourly: !handle.clock.is_virtual(),
            counts,
        }
    }

    fn count(&self, event: &Event, result: &str) {
        self.counts.with_label_values(&[event.reason, result]).inc();
    }

    pub fn raise(&mut self, event: Event) {
        let fingerprint = event.fingerprint();
        if self.reported.contains_key(&fingerprint) && !event.repeats {
            return;
        }
        if self.reported.len() >= MAX_REMEMBERED {
            self.reported.clear();
        }
        self.reported.insert(fingerprint, Instant::now());
        self.count(&event, "raised");
        let Event { kind, key, reason, message, .. } = &event;
        if event.warning {
            tracing::warn!(kind = kind.name, object = %key, reason, "{message}");
        } else {
            tracing::info!(kind = kind.name, object = %key, reason, "{message}");
        }
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((event, Instant::now()));
        } else {
            self.count(&event, "dropped");
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next Event worth recording, with the write that records it.
    pub fn next(&mut self, handle: &Handle) -> Option<(Event, Target, Write)> {
        let event = loop {
            match self.waiting.pop_front()? {
                (event, raised) if raised.elapsed() > MAX_EVENT_AGE => self.count(&event, "dropped"),
                (event, _) if self.forbidden.contains_key(event.namespace()) => self.count(&event, "forbidden"),
                (event, _) => break event,
            }
        };
        let now = handle.clock.now();
        self.sent += 1;
        // Room for the suffix within the 253 characters of a name.
        let stem: String = event.key.name().chars().take(200).collect();
        let name = format!("{}.{:x}{:x}", stem.trim_end_matches(['.', '-']), now.as_nanosecond(), self.sent);
        let target = Target::json(kind::EVENT, Key::new(event.namespace(), &name));
        let time = format!("{now:.0}");
        let body = json!({
            "involvedObject": {
                "apiVersion": event.kind.api_version,
                "kind": event.kind.name,
                "namespace": event.key.namespace(),
                "name": event.key.name(),
                "uid": (event.uid)(handle, &event.key),
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": event.component},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let write = Write::create(&target, body);
        Some((event, target, write))
    }

    pub fn sent(&mut self, event: &Event, result: Result<(), crate::cluster::ClusterError>) {
        let Err(error) = result else { return self.count(event, "recorded") };
        tracing::info!(namespace = event.namespace(), %error, "cannot record an Event; it was only logged");
        if error.is(403) {
            self.forbidden.insert(event.namespace().into(), Instant::now());
        }
        self.count(event, if error.is(403) { "forbidden" } else { "failed" });
    }

    pub fn sweep(&mut self) {
        self.reported.retain(|_, reported| !self.repeats_hourly || reported.elapsed() < DEDUPLICATION_WINDOW);
        self.forbidden.retain(|_, refused| refused.elapsed() < FORBIDDEN_PAUSE);
        self.waiting.retain(|(_, raised)| raised.elapsed() <= MAX_EVENT_AGE);
    }
}
