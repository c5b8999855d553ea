//! What managers asked of the API server, from its audit log.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// `create`, `update`, `patch`, `delete`, `get`, `list` or `watch`. A watch is logged when it starts.
    pub verb: String,
    /// The plural, with any subresource: `nodes/status`.
    pub resource: String,
    pub name: String,
    pub code: u16,
    pub user: String,
    pub uri: String,
    pub finished: Timestamp,
}

impl Request {
    fn read(entry: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let target = &entry["objectRef"];
        let resource: Vec<_> =
            [&target["resource"], &target["subresource"]].into_iter().filter_map(Value::as_str).collect();
        Self {
            verb: text(&entry["verb"]),
            resource: resource.join("/"),
            name: text(&target["name"]),
            code: serde_json::from_value(entry["responseStatus"]["code"].clone()).unwrap_or_default(),
            user: text(&entry["user"]["username"]),
            uri: text(&entry["requestURI"]),
            finished: text(&entry["stageTimestamp"]).parse().expect("an audit entry has a time"),
        }
    }

    /// Whether it tries to change the cluster. Leases, Events and reviews of its own access don't count.
    pub fn is_write(&self) -> bool {
        matches!(&*self.verb, "create" | "update" | "patch" | "delete")
            && !matches!(&*self.resource, "leases" | "events" | "selfsubjectreviews" | "selfsubjectaccessreviews")
    }
}

/// As in `patch nodes/status n1 200`.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {} {}", self.verb, self.resource, self.name, self.code)
    }
}

pub(crate) struct AuditLog {
    path: PathBuf,
    read_up_to: u64,
    pub requests: Vec<Request>,
}

impl AuditLog {
    pub fn policy() -> Value {
        let groups = ["managers", "system:serviceaccounts"];
        json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "Metadata", "userGroups": groups, "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
                {"level": "Metadata", "userGroups": groups},
            ],
        })
    }

    pub fn new(path: PathBuf) -> Self {
        Self { path, read_up_to: 0, requests: Vec::new() }
    }

    /// Reads the lines that have been completed since the last call.
    pub fn catch_up(&mut self) -> &mut Self {
        let Ok(mut file) = File::open(&self.path) else { return self };
        file.seek(SeekFrom::Start(self.read_up_to)).expect("the audit log is a plain file");
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.read_up_to += line.len() as u64;
            self.requests.push(Request::read(&serde_json::from_slice(&line).expect("the audit log is JSON lines")));
            line.clear();
        }
        self
    }
}
