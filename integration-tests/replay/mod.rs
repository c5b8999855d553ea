//! `headroom record`, `headroom replay` and the backtest.

mod advise;
mod backtest;
mod cluster;
mod declared;
pub mod events;
mod folders;
mod prometheus;
mod record;
mod recordings;
mod risk;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::ran::{Ran, command};

fn recordings() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("integration-tests/recordings")
}

/// `headroom replay`, run in the folder of recordings.
fn replay(args: &[&str], input: impl AsRef<[u8]>) -> Ran {
    Ran::with_input(command("replay").args(args).current_dir(recordings()), input)
}

fn writes_to<'a>(replayed: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    replayed["writes"].as_array().unwrap().iter().filter(move |write| write["kind"] == kind)
}
