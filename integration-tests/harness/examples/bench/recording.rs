//! The fleet as watch events in JSON lines, with no server involved.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};

use headroom_harness::key_of;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::fleet::{self, Change, Fleet, Reading, Stream};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

struct Recorder<W> {
    out: W,
    version: u64,
}

pub fn write(fleet: &Fleet, seconds: usize, out: impl Write) -> io::Result<()> {
    let mut recorder = Recorder { out: BufWriter::with_capacity(1 << 20, out), version: 0 };
    let nodes = (0..fleet.nodes).flat_map(|node| fleet.node_objects(node, START));
    // As the API server lists them, and so as `headroom record` and kubectl write them.
    let mut pods = Vec::from_iter(0..fleet.pods());
    pods.sort_by_cached_key(|pod| fleet.pod_key(*pod));
    for object in fleet.policies().into_iter().chain(nodes).chain(pods.into_iter().map(|pod| fleet.pod(pod))) {
        recorder.record(Change::Added(object), START)?;
    }
    for second in 0..seconds {
        let now = START + SignedDuration::from_secs(second as i64 + 1);
        for stream in Stream::ALL {
            for number in second * stream.per_second()..(second + 1) * stream.per_second() {
                recorder.record(fleet.change(stream, number, now), now)?;
            }
        }
        let (round, probe) = (second / fleet.probes.len(), fleet.probes[second % fleet.probes.len()]);
        let reading = if round.is_multiple_of(2) { Reading::Surge } else { Reading::Usual };
        recorder.record(Change::Status(fleet.report(probe, reading, now)), now)?;
    }
    recorder.out.flush()
}

impl<W: Write> Recorder<W> {
    fn record(&mut self, change: Change, time: Timestamp) -> io::Result<()> {
        let (verb, mut object) = match change {
            Change::Added(object) => ("ADDED", object),
            Change::Status(object) => ("MODIFIED", object),
            Change::Deleted(object) => ("DELETED", object),
        };
        if object["kind"] == "Pod" {
            object = fleet::with_managed_fields(object);
        } else {
            object["metadata"]["uid"] = uid_of(&object);
        }
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        write!(self.out, r#"{{"type":"{verb}","time":"{time}","object":"#)?;
        serde_json::to_writer(&mut self.out, &object)?;
        self.out.write_all(b"}\n")
    }
}

pub fn uid_of(object: &Value) -> Value {
    let mut hasher = DefaultHasher::new();
    key_of(object).hash(&mut hasher);
    json!(fleet::uid(&mut fastrand::Rng::with_seed(hasher.finish())))
}
