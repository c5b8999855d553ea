//! What new load-aware settings would do to scheduling.

use std::collections::BTreeSet;

use anyhow::Result;
use headroom_extender::Plugins;
use headroom_model::{
    Encoding, Key, decode,
    settings::Section,
    views::{Node, Pod, percentiles::Percentiles},
};

use crate::commands::{manifests::Manifests, snapshot::Snapshot, words::count};

/// A prod pod that requests next to nothing.
const SMALLEST_POD: &str = r#"{"spec": {"containers": [{"resources": {"requests": {"cpu": "1m", "memory": "1"}}}]}}"#;

/// The percentiles cost a second list of NodeMetrics, so they are read only if this holds.
pub fn is_configured(manifests: &Manifests) -> bool {
    manifests.entries.iter().any(|entry| entry.json.contains(Section::LoadAware.key()))
}

/// The nodes that the extender would refuse even for the smallest pod. Empty unless the percentiles were read.
pub fn closed_nodes(snapshot: &Snapshot) -> Result<BTreeSet<Key>> {
    if !snapshot.handle.store::<Percentiles>().is_synced() {
        return Ok(BTreeSet::new());
    }
    let (_, pod) = decode::<Pod>(Encoding::Json, SMALLEST_POD.as_bytes())?;
    let plugins = Plugins::new(&snapshot.handle, &snapshot.options.slo_config);
    let nodes = snapshot.handle.store::<Node>().all().into_iter().map(|(name, _)| name);
    Ok(nodes.filter(|name| plugins.node(name).filter(&pod, &[], snapshot.now()).is_err()).collect())
}

pub fn notes(before: &BTreeSet<Key>, after: &BTreeSet<Key>) -> impl Iterator<Item = String> {
    let changes = [(after - before, "would take no new prod pod"), (before - after, "would take prod pods again")];
    changes.into_iter().filter_map(|(nodes, change)| {
        Some(format!("at the present load, {} {change}, such as {}", count(nodes.len() as u64, "node"), nodes.first()?))
    })
}
