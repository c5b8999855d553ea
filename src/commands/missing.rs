//! Tells the user when a cluster lacks a CRD or koordlet, and what to install.

use headroom_model::{
    Kind, View, kind,
    views::{Node, NodeMetric, colocation_profile::ColocationProfile, quota::Quota},
};
use headroom_runtime::Handle;

fn is_unlisted<V: View>(handle: &Handle) -> (&'static Kind, bool) {
    (V::KIND, !handle.store::<V>().is_synced())
}

/// `kinds` are those that were read.
pub fn warn(handle: &Handle, kinds: &[&'static Kind]) {
    let crds =
        [is_unlisted::<NodeMetric>, is_unlisted::<Quota>, is_unlisted::<ColocationProfile>].map(|check| check(handle));
    let missing = crds.into_iter().filter(|(kind, is_unlisted)| *is_unlisted && kinds.contains(kind));
    let missing: Vec<_> = missing.map(|(kind, _)| format!("{}.{}", kind.plural, kind.group())).collect();
    if !missing.is_empty() {
        let missing = missing.join(", ");
        tracing::warn!(
            "these CRDs are not installed: {missing}; install Koordinator's Helm chart, which has them and koordlet"
        );
    }
    let metrics = handle.store::<NodeMetric>();
    let has_reported =
        metrics.find_map(|_, metric| (metric.report.is_some() || metric.empty_since.is_some()).then_some(())).is_some();
    if kinds.contains(&kind::NODE_METRIC) && metrics.is_synced() && !has_reported && handle.store::<Node>().count() > 0
    {
        let cause = if metrics.count() == 0 {
            "there are no nodemetrics, which Headroom creates and koordlet fills"
        } else {
            "koordlet has reported no usage"
        };
        tracing::warn!(
            "{cause}, so nothing is lent; check that the DaemonSet koordlet runs, or install it with Koordinator's Helm chart"
        );
    }
}
