//! Counts a replay's writes, and prints each as it is made.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use headroom_model::Timestamp;
use headroom_replay::Observer;
use headroom_runtime::cluster::{self, Written};
use serde::Serialize;
use serde_json::Value;

/// By kind, and then by verb.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WriteCounts(pub BTreeMap<&'static str, BTreeMap<&'static str, u64>>);

impl WriteCounts {
    pub fn add(&mut self, written: &Written) {
        *self.0.entry(written.kind.name).or_default().entry(written.write.verb()).or_default() += 1;
    }

    pub fn of(&self, kind: &str) -> u64 {
        self.0.get(kind).map_or(0, |verbs| verbs.values().sum())
    }
}

/// Prints [`JSON_PREFIX`] before the first write, and leaves the array open.
pub struct WritePrinter<'a> {
    out: Option<&'a mut dyn Write>,
    pub counts: WriteCounts,
}

#[derive(Serialize)]
struct Line<'a> {
    time: Timestamp,
    verb: &'static str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    subresource: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a Value>,
}

pub const JSON_PREFIX: &str = "{\"writes\":[";

impl<'a> WritePrinter<'a> {
    pub fn new(out: Option<&'a mut (dyn Write + '_)>) -> Self {
        Self { out: out.map(|out| out as _), counts: WriteCounts::default() }
    }
}

impl Observer for WritePrinter<'_> {
    fn wrote(&mut self, time: Timestamp, written: Written) -> Result<()> {
        if let Some(out) = &mut self.out {
            let Written { kind, key, write } = &written;
            let subresource = match write {
                cluster::Write::PatchStatus(_) => Some("status"),
                cluster::Write::Post(subresource, _) => Some(*subresource),
                _ => None,
            };
            let (verb, namespace, name, body) = (write.verb(), key.namespace(), key.name(), write.body());
            writeln!(out, "{}", if self.counts.0.is_empty() { JSON_PREFIX } else { "," })?;
            serde_json::to_writer(out, &Line { time, verb, kind: kind.name, namespace, name, subresource, body })?;
        }
        self.counts.add(&written);
        Ok(())
    }
}
