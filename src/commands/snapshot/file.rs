//! Reads a file to its end.

use std::path::Path;

use anyhow::Result;
use headroom_model::{Key, Timestamp, View, kind, views::NodeMetric};

use super::{EDITABLE, Needs, Snapshot};
use crate::input::{EachView, Entry, Input, InputError, each_view};

pub fn read(snapshot: &mut Snapshot, path: &Path, needs: Needs) -> Result<()> {
    let mut input = Input::open(path)?;
    let mut last_time = None;
    for entry in &mut input {
        let mut entry = entry?;
        last_time = last_time.max(entry.time);
        entry.place(&snapshot.options.slo_config);
        // Reports set the clock, whatever the command needs.
        let is_other_config = entry.kind == kind::CONFIG_MAP && entry.key != snapshot.options.slo_config;
        if needs.kinds.contains(&entry.kind) && !is_other_config || entry.kind == kind::NODE_METRIC {
            snapshot.assume(&entry).unwrap_or_else(|error| tracing::warn!("{error}; it is left out"));
        }
    }
    input.conclude()?;
    each_view(&mut Complete(snapshot));
    let reports = snapshot.handle.store::<NodeMetric>().all();
    let newest_report = reports.iter().filter_map(|(_, metric)| Some(metric.report.as_ref()?.time)).max();
    snapshot.now = input.notes().end.or(last_time).or(newest_report).unwrap_or(Timestamp::UNIX_EPOCH);
    Ok(())
}

impl Snapshot {
    /// Takes the entry as the new state of its object.
    pub fn assume(&mut self, entry: &Entry) -> Result<(), InputError> {
        if EDITABLE.contains(&entry.kind) {
            let id = (entry.kind, entry.key.clone());
            match entry.deleted {
                true => self.editable.remove(&id),
                false => self.editable.insert(id, entry.value()?),
            };
        }
        let mut assuming = Assuming { snapshot: self, entry, result: Ok(()) };
        each_view(&mut assuming);
        assuming.result
    }
}

struct Assuming<'a> {
    snapshot: &'a Snapshot,
    entry: &'a Entry,
    result: Result<(), InputError>,
}

impl EachView for Assuming<'_> {
    fn visit<V: View>(&mut self) {
        if V::KIND == self.entry.kind {
            let view = (!self.entry.deleted).then(|| self.entry.view::<V>()).transpose();
            self.result = view.map(|view| self.snapshot.handle.store().assume(Key::clone(&self.entry.key), view));
        }
    }
}

/// A file is taken to be the whole cluster, as in a replay.
struct Complete<'a>(&'a Snapshot);

impl EachView for Complete<'_> {
    fn visit<V: View>(&mut self) {
        self.0.handle.store::<V>().mark_synced();
    }
}
