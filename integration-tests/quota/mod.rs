//! The quota controllers on a real API server.

mod gate;
pub mod gate_rules;
mod profiles;
mod status;

use headroom_harness::{ControlPlane, eventually};
use serde_json::Value;

const Q: &str = "quota.scheduling.koordinator.sh/";

/// The JSON in one of a quota's annotations; null if there is none.
fn annotation(quota: &Value, name: &str) -> Value {
    let text = quota["metadata"]["annotations"][format!("{Q}{name}")].as_str();
    text.map_or(Value::Null, |text| serde_json::from_str(text).expect("the annotation is JSON"))
}

#[track_caller]
fn expect_warning(plane: &ControlPlane, part: &str) {
    eventually(&format!("a Warning says {part:?}"), || plane.warnings().iter().any(|warning| warning.contains(part)));
}
