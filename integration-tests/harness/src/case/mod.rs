//! Conformance cases: a cluster, things that happen to it, and what its objects must then be.

mod compare;
mod live;
mod observe;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

pub use self::observe::view;
use crate::key_of;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub about: String,
    /// Where the expected answers come from.
    pub source: String,
    /// The time against which each `updateTime` is read.
    pub now: Timestamp,
    #[serde(default)]
    pub webhooks: bool,
    #[serde(default)]
    pub gates: BTreeMap<String, bool>,
    #[serde(default)]
    pub args: Vec<String>,
    /// The kube-scheduler to run beside the manager, if any.
    scheduler: Option<SchedulerKind>,
    /// What exists before the manager starts.
    pub objects: Vec<Value>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SchedulerKind {
    Stock,
    /// With the configuration that `headroom scheduler-config` prints.
    Extended,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    #[serde(default, rename = "do")]
    pub actions: Vec<Action>,
    /// Seconds, on an idle machine.
    within: Option<f64>,
    /// By key, all the compared fields of an object, or null if it must be absent.
    #[serde(default)]
    expect: BTreeMap<String, Value>,
    /// Like `expect`, but fields that are left out are free.
    #[serde(default)]
    expect_part: BTreeMap<String, Value>,
    /// By key, a pod's node: its name, true for any, or false for none.
    #[serde(default)]
    expect_placed: BTreeMap<String, Value>,
    /// By namespace, how many pods have a node.
    #[serde(default)]
    expect_placed_count: BTreeMap<String, usize>,
    /// Seconds after which the expectations must still hold.
    hold: Option<f64>,
    expect_warning: Option<String>,
    #[serde(default)]
    expect_no_writes: bool,
}

#[derive(Debug, Deserialize)]
pub struct Action {
    #[serde(flatten)]
    deed: Deed,
    /// Whether a webhook must refuse it.
    #[serde(default)]
    refused: bool,
    /// The HTTP status with which the API server must fail it.
    fails_with: Option<u16>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Deed {
    Create {
        create: Value,
        #[serde(default)]
        dry_run: bool,
    },
    Patch {
        patch: String,
        with: Value,
    },
    Delete {
        delete: String,
    },
    Sleep {
        sleep: f64,
    },
    Manager {
        manager: Order,
    },
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Kill,
    Start,
}

impl Case {
    pub fn read(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
    }

    /// Fails the test, saying what the case is about, unless there are no shortfalls.
    #[track_caller]
    pub fn assert_met(&self, shortfalls: &[String]) {
        let first = shortfalls[..shortfalls.len().min(12)].join("\n");
        assert!(shortfalls.is_empty(), "{}\n{first}\n({} in all)", self.about, shortfalls.len());
    }
}

impl Step {
    fn expectations(&self) -> impl Iterator<Item = (&String, &Value, compare::Extent)> {
        let whole = self.expect.iter().map(|(key, want)| (key, want, compare::Extent::Whole));
        whole.chain(self.expect_part.iter().map(|(key, want)| (key, want, compare::Extent::Part)))
    }

    /// How these pods differ from where the step expects them.
    fn misplaced(&self, pods: &[Value]) -> Vec<String> {
        let mut found = Vec::new();
        for (key, want) in &self.expect_placed {
            match pods.iter().find(|pod| key_of(pod) == *key).map(|pod| &pod["spec"]["nodeName"]) {
                Some(node) if node == want || *want == node.is_string() => {}
                Some(node) => found.push(format!("{key}: want placed {want}, got {node}")),
                None => found.push(format!("{key}: no such pod")),
            }
        }
        for (namespace, want) in &self.expect_placed_count {
            let is_placed =
                |pod: &&Value| pod["metadata"]["namespace"] == *namespace && pod["spec"]["nodeName"].is_string();
            let got = pods.iter().filter(is_placed).count();
            found.extend((got != *want).then(|| format!("{namespace}: want {want} pods placed, got {got}")));
        }
        found
    }

    /// How these objects differ from what the step expects, one line for each field.
    pub fn shortfalls(&self, objects: &[Value]) -> Vec<String> {
        let objects: BTreeMap<_, _> = objects.iter().map(|object| (key_of(object), object)).collect();
        let differences = self.expectations().flat_map(|(key, want, extent)| {
            let got = objects.get(key).map_or(Value::Null, |object| observe::view(object));
            compare::differences(want, &got, extent, key)
        });
        differences.collect()
    }
}
