//! What is in deploy/: the charts against a real API server, the monitoring files, the archive and the image's files.

mod chart;
mod helm;
mod install;
mod koordinator;
mod monitoring;
mod packaging;

use std::path::{Path, PathBuf};

fn deploy(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(file)
}
