//! The lines of a recording: a header, watch events with times, and an end.

use std::io::{self, Write};

use headroom_model::Timestamp;
use serde_json::Value;

/// The header's field, whose value is the version.
pub(super) const HEADER: &str = "headroomRecording";
/// Version 2 adds the field names of each object's last applied manifest.
const VERSION: u64 = 2;
/// The type of the last line. A recording without one was cut off.
pub(super) const END: &str = "END";

pub(super) fn check_version(version: u64) -> Result<(), String> {
    let known = format!("this Headroom reads up to version {VERSION}; use a newer Headroom");
    if version <= VERSION { Ok(()) } else { Err(format!("this recording has format version {version}, and {known}")) }
}

/// The time of the first event, if `text` begins as a recording does.
pub(super) fn start(text: &[u8]) -> Option<Timestamp> {
    let mut documents = serde_json::Deserializer::from_slice(text).into_iter::<Value>();
    documents.next()?.ok()?.get(HEADER)?;
    documents.next()?.ok()?["time"].as_str()?.parse().ok()
}

pub fn write_header(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, r#"{{"{HEADER}":{VERSION}}}"#)
}

/// `type` is ADDED, MODIFIED or DELETED, and `object` is JSON on one line.
pub fn write_event(out: &mut dyn Write, r#type: &str, time: Timestamp, object: &str) -> io::Result<()> {
    writeln!(out, r#"{{"type":"{type}","time":"{time:.3}","object":{object}}}"#)
}

pub fn write_end(out: &mut dyn Write, time: Timestamp) -> io::Result<()> {
    writeln!(out, r#"{{"type":"{END}","time":"{time:.3}"}}"#)
}
