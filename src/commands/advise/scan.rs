//! Reads the input once, and gives each report to its node's trials.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use headroom_input::Input;
use headroom_model::{
    Bytes, Compute, Key, Kind, MilliCpu, Options, Timestamp, kind,
    reservation::Reservation,
    settings::{Colocation, Settings},
    views::{Node, NodeMetric, Pod, node_metric::Report},
};
use headroom_node_resource::formula::{BatchTerms, Load, Resource, Scope};
use headroom_replay::Snapshot;
use headroom_risk::{MAX_GAP, PerResource, Reading, Usage};
use headroom_runtime::{Index, Store, Watch};

use super::{
    config_map::ConfigMap,
    trials::{Sample, Terms, Trials},
};

pub const KINDS: [&Kind; 4] = [kind::CONFIG_MAP, kind::NODE, kind::POD, kind::NODE_METRIC];

pub struct History {
    /// The times of the first and the last report.
    pub start: Timestamp,
    pub end: Timestamp,
    /// Every node that reported, as it was at its last report.
    pub nodes: BTreeMap<Key, (Arc<Node>, Trials)>,
    /// As it was at the end.
    pub config_map: ConfigMap,
    pub undecodable: u64,
}

impl History {
    pub fn read(input: &mut Input, Options { slo_config, .. }: &Options) -> Result<Self> {
        let watches = vec![
            Watch::one::<Settings>(slo_config),
            Watch::all::<Node>(),
            Watch::all::<Pod>(),
            Watch::all::<NodeMetric>(),
        ];
        let mut snapshot = Snapshot::new(watches, &[kind::CONFIG_MAP]);
        let (handle, defaults) = (snapshot.handle.clone(), Arc::<Settings>::default());
        let (settings, pods) = (handle.store::<Settings>(), handle.store::<Pod>());
        let (nodes, metrics) = (handle.store::<Node>(), handle.store::<NodeMetric>());
        let (mut now, mut period, mut tried, mut undecodable) = (None, None, BTreeMap::new(), 0);
        for entry in &mut *input {
            let mut entry = entry?;
            now = now.max(entry.time);
            now.into_iter().for_each(|now| handle.clock.stand_at(now));
            entry.default_namespace(slo_config);
            let name = entry.key.as_str();
            let report = || metrics.get(name).filter(|_| entry.kind == kind::NODE_METRIC)?.report.clone();
            let previous = report();
            if let Err(error) = snapshot.load(&entry) {
                undecodable += 1;
                tracing::warn!("{error}; it is left out");
            }
            let Some((report, now)) = report().filter(|new| Some(new) != previous.as_ref()).zip(now) else { continue };
            let is_stale = previous.is_none() && now.duration_since(report.made(now)).unsigned_abs() > MAX_GAP;
            let Some(node) = nodes.get(name).filter(|_| !is_stale) else { continue };

            let start = period.map_or(now, |(start, _)| start);
            period = Some((start, now));
            let settings = settings.get(slo_config.as_str()).unwrap_or_else(|| defaults.clone());
            let sample = sample(name, &node, &report, &settings, &pods);
            let (last, trials) = tried.entry(entry.key.clone()).or_insert_with(|| (node.clone(), Trials::new(start)));
            *last = node;
            trials.push(now, sample);
        }
        input.check_complete()?;
        let (start, end) = period.context("the input has no timed reports; make a recording with `headroom record`")?;
        tried.values_mut().for_each(|(_, trials)| trials.finish(end));
        let config_map = ConfigMap::new(slo_config, snapshot.whole.values().next())?;
        Ok(Self { start, end, nodes: tried, config_map, undecodable })
    }
}

/// The node need not lend: the formula is applied as if colocation were on.
fn sample(name: &str, node: &Node, report: &Report, settings: &Settings, pods: &Store<Pod>) -> Sample {
    let reserved = Compute::from(&Reservation::of(&node.annotations).unwrap_or_default().resources);
    let (load, colocation) =
        (Load::new(node, reserved, report, &pods.by(Index::NODE, name)), settings.colocation(node).value);
    Sample {
        reading: Reading::new(node, headroom_risk::line(settings, node), Usage::of(report).above_batch),
        terms: PerResource { cpu: terms::<MilliCpu>(&load, &colocation), memory: terms::<Bytes>(&load, &colocation) },
        diff_threshold: colocation.diff_threshold as f32,
        update_seconds: colocation.update_time_threshold.as_secs_f32(),
    }
}

fn terms<U: Resource>(load: &Load, colocation: &Colocation) -> Terms {
    let terms = BatchTerms::<U>::new(load, colocation, Scope::Node);
    let share = |amount: U| (amount.count() as f64 / terms.capacity.count().max(1) as f64) as f32;
    Terms {
        taken: share(terms.capacity - terms.margin - terms.left),
        cap: terms.cap.map_or(f32::INFINITY, share),
        configured: share(terms.amount),
    }
}
