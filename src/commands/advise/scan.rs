//! Reads the input once, and gives each report to its node's trials.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use headroom_input::Input;
use headroom_model::{
    Bytes, Compute, Key, Kind, MilliCpu, Options, Percent, Timestamp, kind,
    reservation::Reservation,
    settings::{Colocation, Settings},
    views::{Node, NodeMetric, Pod, node_metric::Report},
};
use headroom_node_resource::formula::{BatchTerms, Load, Resource, Scope};
use headroom_replay::Snapshot;
use headroom_risk::{Fractions, MAX_GAP, PerResource, Reading, Usage};
use headroom_runtime::{Index, Store, Watch};

use super::{
    config_map::ConfigMap,
    learner::Learner,
    trials::{Sample, Terms, Trials},
};

pub const KINDS: [&Kind; 4] = [kind::CONFIG_MAP, kind::NODE, kind::POD, kind::NODE_METRIC];

pub struct History {
    /// The times of the first and the last report.
    pub start: Timestamp,
    pub end: Timestamp,
    /// The first and last report of each run of reports with no gap.
    pub spans: Vec<(Timestamp, Timestamp)>,
    /// Every node that reported, as it was at its last report.
    pub nodes: BTreeMap<Key, (Arc<Node>, Trials)>,
    /// As it was at the end.
    pub config_map: ConfigMap,
    pub undecodable: u64,
}

impl History {
    pub fn read(input: &mut Input, Options { slo_config, .. }: &Options, risk_percent: f64) -> Result<Self> {
        let watches = vec![
            Watch::one::<Settings>(slo_config),
            Watch::all::<Node>(),
            Watch::all::<Pod>(),
            Watch::all::<NodeMetric>(),
        ];
        let mut snapshot = Snapshot::new(watches, &[kind::CONFIG_MAP]);
        let (handle, defaults) = (snapshot.handle.clone(), Arc::<Settings>::default());
        let (settings, (configured, learned)) = (handle.store::<Settings>(), Default::default());
        let mut sampler = Sampler { pods: handle.store(), risk_percent, configured, learned };
        let (nodes, metrics) = (handle.store::<Node>(), handle.store::<NodeMetric>());
        let (mut now, mut spans, mut tried, mut undecodable) = (None, Vec::<(Timestamp, _)>::new(), BTreeMap::new(), 0);
        for entry in &mut *input {
            let mut entry = entry?;
            now = now.max(entry.time);
            now.into_iter().for_each(|now| handle.clock.pause_at(now));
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

            match spans.last_mut() {
                Some((_, last)) if now.duration_since(*last).unsigned_abs() <= MAX_GAP => *last = now,
                _ => spans.push((now, now)),
            }
            let start = spans[0].0;
            let settings = settings.get(slo_config.as_str()).unwrap_or_else(|| defaults.clone());
            let sample = sampler.sample(&entry.key, now, &node, &report, &settings);
            let (last, trials) = tried.entry(entry.key.clone()).or_insert_with(|| (node.clone(), Trials::new(start)));
            *last = node;
            trials.push(now, sample);
        }
        input.check_complete()?;
        let period = spans.first().zip(spans.last()).map(|(first, last)| (first.0, last.1));
        let (start, end) = period.context("the input has no timed reports; make a recording with `headroom record`")?;
        tried.values_mut().for_each(|(_, trials)| trials.finish(end));
        let config_map = ConfigMap::new(slo_config, snapshot.whole.values().next())?;
        Ok(Self { start, end, spans, nodes: tried, config_map, undecodable })
    }
}

/// Turns reports into samples.
struct Sampler {
    pods: Store<Pod>,
    risk_percent: f64,
    /// For the nodes whose recorded settings state a risk, and for all nodes at the risk asked for.
    configured: Learner,
    learned: Learner,
}

impl Sampler {
    /// The node need not lend: the formula is applied as if colocation were on.
    fn sample(&mut self, name: &Key, now: Timestamp, node: &Node, report: &Report, settings: &Settings) -> Sample {
        let reserved = Compute::from(&Reservation::of(&node.annotations).unwrap_or_default().resources);
        let load = self.pods.visit_by(Index::NODE, name.as_str(), |pods| Load::new(node, reserved, report, pods));
        let (colocation, evicts_at) =
            (settings.colocation(node).value, headroom_risk::eviction_threshold(settings, node));

        let mut at_risk = Colocation { overrun_risk: Some(self.risk_percent), ..colocation };
        let thresholds = evicts_at.map(|share| Percent((share * 100.0).round() as i64));
        (at_risk.cpu.reclaim_threshold, at_risk.memory.reclaim_threshold) = (thresholds.cpu, thresholds.memory);
        let limits = [(&mut self.configured, &colocation), (&mut self.learned, &at_risk)]
            .map(|(learner, colocation)| learner.limit(name, now, &load, colocation));
        let limits = |pick: fn(Fractions) -> f32| limits.map(|limit| limit.map_or(f32::INFINITY, pick));
        Sample {
            reading: Reading::new(node, evicts_at, Usage::of(report).above_batch),
            terms: PerResource {
                cpu: terms::<MilliCpu>(&load, &colocation, limits(|shares| shares.cpu)),
                memory: terms::<Bytes>(&load, &colocation, limits(|shares| shares.memory)),
            },
            diff_threshold: colocation.diff_threshold as f32,
            update_seconds: colocation.update_time_threshold.as_secs_f32(),
        }
    }
}

fn terms<U: Resource>(load: &Load, colocation: &Colocation, [configured, learned]: [f32; 2]) -> Terms {
    let terms = BatchTerms::<U>::new(load, colocation, Scope::Node);
    let share = |amount: U| (amount.count() as f64 / terms.capacity.count().max(1) as f64) as f32;
    let cap = terms.cap.map_or(f32::INFINITY, share);
    Terms {
        taken: share(terms.capacity - terms.margin - terms.left),
        cap,
        configured: share(terms.amount).min(configured),
        learned: learned.min(cap),
    }
}
