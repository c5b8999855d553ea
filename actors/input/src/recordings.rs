//! Joins consecutive recordings into one history.
//!
//! Each opens with a snapshot, which replaces the state. The time since the previous one ended is a gap.

use std::{collections::BTreeSet, mem::take};

use headroom_model::{Key, Kind, Timestamp};
use serde::Serialize;
use serde_json::Value;

use super::{Entry, InputError, Origin};

/// Recordings this many seconds apart or less are continuous, as after a rotation. They may overlap by as much.
const TOLERANCE_SECONDS: i64 = 60;

/// A time between two recordings, of which nothing is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub from: Timestamp,
    pub to: Timestamp,
}

type Objects = BTreeSet<(Key, &'static Kind)>;

#[derive(Default)]
pub struct Recordings {
    /// The format version of the recording being read.
    pub version: Option<u64>,
    pub gaps: Vec<Gap>,
    /// The gap that the next entry follows.
    pending_gap: Option<Gap>,
    latest: Option<Timestamp>,
    existing: Objects,
    opening: Option<Opening>,
}

/// An opening snapshot that is being read.
struct Opening {
    time: Option<Timestamp>,
    /// The objects of earlier recordings that it has not listed yet.
    unlisted: Objects,
}

impl Recordings {
    pub fn header(&mut self, version: u64) {
        self.version = Some(version);
        self.opening = Some(Opening { time: None, unlisted: take(&mut self.existing) });
    }

    /// At the end of a file or at the next header. A snapshot that was cut off there deletes nothing.
    pub fn close(&mut self) {
        self.version = None;
        self.existing.extend(self.opening.take().into_iter().flat_map(|opening| opening.unlisted));
    }

    /// Notes an event. If it ends an opening snapshot, returns the deletions of the objects that were not listed.
    pub fn event(
        &mut self,
        origin: &Origin,
        time: Option<Timestamp>,
        is_added: bool,
    ) -> Result<Vec<Entry>, InputError> {
        let previous = self.latest;
        self.latest = self.latest.max(time);
        let Some(opening) = &mut self.opening else { return Ok(Vec::new()) };
        if let (None, Some(from), Some(to)) = (opening.time, previous, time) {
            let seconds = to.duration_since(from).as_secs();
            if seconds < -TOLERANCE_SECONDS {
                return Err(
                    origin.error(format_args!("this recording starts at {to}, before the previous one ends at {from}"))
                );
            }
            if seconds > TOLERANCE_SECONDS {
                self.gaps.push(Gap { from, to });
                self.pending_gap = Some(Gap { from: self.pending_gap.map_or(from, |earlier| earlier.from), to });
            }
        }
        opening.time = opening.time.or(time);
        let Some(Opening { time, unlisted }) = self.opening.take_if(|opening| opening.time != time || !is_added) else {
            return Ok(Vec::new());
        };
        let deletion =
            |(key, kind)| Entry { origin: origin.clone(), time, deleted: true, ..Entry::new(kind, key, &Value::Null) };
        Ok(unlisted.into_iter().map(deletion).collect())
    }

    /// Tracks the entry's object, and marks the entry if it is the first after a gap.
    pub fn track(&mut self, entry: &mut Entry) {
        entry.after_gap = self.pending_gap.take();
        if self.version.is_some() {
            let id = (entry.key.clone(), entry.kind);
            self.opening.iter_mut().for_each(|opening| _ = opening.unlisted.remove(&id));
            _ = if entry.deleted { self.existing.remove(&id) } else { self.existing.insert(id) };
        }
    }
}
