//! `--shadow`: reports where the stored state disagrees with ours.
//!
//! A shadow is a replica that never leads, so whatever its writer is left holding is a disagreement.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use actix::prelude::*;
use headroom_model::{Key, Kind, kind};
use headroom_runtime::{Child, Handle, Life, Page, Stage, Supervised, Unwritten, cluster::Target};
use prometheus::GaugeVec;
use serde_json::Value;

use crate::difference::differences;

const WRITTEN_KINDS: [&Kind; 5] = [kind::NODE, kind::NODE_METRIC, kind::NODE_SLO, kind::TOPOLOGY, kind::QUOTA];
const INTERVALS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));
/// Describing a disagreement takes a live read, so no more than this many are new to the log in one round.
const DESCRIBED_AT_ONCE: usize = 50;

/// The actor that reports each disagreement older than `patience`, which allows for either side's lag.
pub fn reporter(patience: Duration) -> Vec<Child> {
    let child = Child::new("shadow", Stage::Reconcilers, move |handle, life, _| {
        let help = "Objects whose stored state has differed from Headroom's for longer than --shadow-patience.";
        let lasting = handle.metrics.gauge(Page::Main, "headroom_shadow_disagreements", help, &["kind"]);
        let counts = WRITTEN_KINDS.into_iter().map(|kind| (kind, 0)).collect();
        Ok(Reporter { handle: handle.clone(), life, patience, lasting, counts, logged: BTreeSet::new() })
    });
    vec![child]
}

struct Reporter {
    handle: Handle,
    life: Life,
    patience: Duration,
    lasting: GaugeVec,
    counts: BTreeMap<&'static Kind, u32>,
    logged: BTreeSet<(&'static Kind, Key)>,
}

impl Reporter {
    fn round(&mut self, ctx: &mut Context<Self>) {
        let handle = self.handle.clone();
        let stock = async move {
            let comparing = handle.supervisor()?.tree().await.ok()?.unready.is_empty();
            if comparing { Some(handle.unwritten().await) } else { None }
        };
        let round = stock.into_actor(self).then(|unwritten, reporter, _| {
            let (news, handle) = (reporter.take_stock(unwritten), reporter.handle.clone());
            fut::wrap_future(async move {
                for disagreement in news {
                    let how = describe(&disagreement, &handle).await;
                    let Unwritten { kind, key, owner, .. } = disagreement;
                    tracing::warn!(kind = kind.name, object = %key, controller = owner, how, "disagreement");
                }
            })
        });
        ctx.spawn(round.map(|(), reporter: &mut Self, ctx| {
            ctx.run_later((reporter.patience / 4).clamp(INTERVALS.0, INTERVALS.1), Self::round);
        }));
    }

    /// Updates the metric, and returns what is yet to be logged.
    fn take_stock(&mut self, unwritten: Option<Vec<Unwritten>>) -> Vec<Unwritten> {
        let _handling = self.life.handling();
        // While a controller cannot run, zero would claim an agreement that nobody has checked.
        let Some(mut lasting) = unwritten else {
            self.lasting.reset();
            return Vec::new();
        };
        let now = self.handle.clock.now();
        lasting.retain(|it| Duration::try_from(now.duration_since(it.since)).is_ok_and(|age| age >= self.patience));

        let objects: BTreeSet<_> = lasting.iter().map(|it| (it.kind, it.key.clone())).collect();
        self.counts.values_mut().for_each(|count| *count = 0);
        objects.iter().for_each(|(kind, _)| *self.counts.entry(kind).or_default() += 1);
        for (kind, count) in &self.counts {
            self.lasting.with_label_values(&[kind.name]).set((*count).into());
        }
        for (kind, key) in self.logged.extract_if(.., |object| !objects.contains(object)) {
            tracing::info!(kind = kind.name, object = %key, "agreement again");
        }
        lasting.into_iter().filter(|it| self.logged.insert((it.kind, it.key.clone()))).take(DESCRIBED_AT_ONCE).collect()
    }
}

async fn describe(Unwritten { kind, key, verb, body, .. }: &Unwritten, handle: &Handle) -> String {
    let Some(patch) = body.as_ref().filter(|_| *verb == "patch") else { return format!("Headroom would {verb} it") };
    let stored = handle.cluster.get(&Target::json(kind, key.clone())).await;
    let Some(stored) = stored.ok().flatten().and_then(|stored| stored.parse::<Value>().ok()) else {
        return format!("Headroom would patch it with {patch}");
    };
    let mut ours = stored.clone();
    json_patch::merge(&mut ours, patch);
    let fields =
        differences(&stored, &ours).into_iter().map(|it| format!("{} is {}, not {}", it.field, it.before, it.after));
    fields.collect::<Vec<_>>().join("; ")
}

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.life.ready();
        self.round(ctx);
    }
}

impl Supervised for Reporter {}
