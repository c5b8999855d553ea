//! `--shadow`: reports where the stored state disagrees with ours, and writes nothing.

use std::time::Duration;

use headroom_runtime::Child;

/// The actor that reports each disagreement older than `patience`.
pub fn reporter(_patience: Duration) -> Vec<Child> {
    Vec::new()
}
