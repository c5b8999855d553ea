//! `--shadow`: reports where the stored state disagrees with ours.
//!
//! A shadow is a replica that never leads, so every write that stays in its writer's queue is a disagreement.

use std::{collections::BTreeSet, time::Duration};

use actix::prelude::*;
use headroom_model::{Key, Kind};
use headroom_runtime::{Child, ChildHandle, Handle, Page, Stage, State, Supervised, Tree, Unwritten, cluster::Target};
use prometheus::GaugeVec;
use serde_json::Value;

use crate::difference::differences;

const INTERVALS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));
/// Describing a disagreement takes a live read, so one comparison logs at most this many.
const DESCRIBED_AT_ONCE: usize = 50;

/// The actor that reports each disagreement older than `patience`, which allows for either side's lag.
pub fn reporter(controllers: &[Child], patience: Duration) -> Child {
    let owners =
        controllers.iter().flat_map(|child| child.owned().iter().map(|owned| (owned.kind, child.name().to_owned())));
    let owners: Vec<_> = owners.collect();
    Child::new("shadow", Stage::Reconcilers, move |handle, child_handle, _| {
        let help = "Objects whose stored state has differed from Headroom's for longer than --shadow-patience.";
        let disagreements = handle.metrics.gauge(Page::Main, "headroom_shadow_disagreements", help, &["kind"]);
        Ok(Reporter {
            handle: handle.clone(),
            child_handle,
            patience,
            disagreements,
            owners: owners.clone(),
            logged: BTreeSet::new(),
        })
    })
}

struct Reporter {
    handle: Handle,
    child_handle: ChildHandle,
    patience: Duration,
    disagreements: GaugeVec,
    /// Each kind that is written, and a controller that writes it.
    owners: Vec<(&'static Kind, String)>,
    logged: BTreeSet<(&'static Kind, Key)>,
}

impl Reporter {
    fn round(&mut self, ctx: &mut Context<Self>) {
        let handle = self.handle.clone();
        let state = async move { Some((handle.supervisor()?.tree().await.ok()?, handle.unwritten().await)) };
        let round = state.into_actor(self).then(|state, reporter, _| {
            let (unlogged, handle) = (reporter.update(state), reporter.handle.clone());
            fut::wrap_future(async move {
                for disagreement in unlogged {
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

    /// A kind is compared while every controller that writes it runs, and while it is itself watched.
    fn compared(&self, tree: &Tree) -> BTreeSet<&'static Kind> {
        let runs = |name: &str| tree.actors.iter().any(|actor| actor.name == name && actor.state == State::Running);
        let mut kinds: BTreeSet<_> = self.owners.iter().map(|(kind, _)| *kind).collect();
        kinds.retain(|kind| {
            runs(&format!("watcher/{}", kind.plural))
                && self.owners.iter().all(|(its, owner)| its != kind || runs(owner))
        });
        kinds
    }

    /// Updates the metric, and returns what is yet to be logged.
    fn update(&mut self, state: Option<(Tree, Vec<Unwritten>)>) -> Vec<Unwritten> {
        let _handling = self.child_handle.handling();
        let (compared, mut disagreements) =
            state.map(|(tree, unwritten)| (self.compared(&tree), unwritten)).unwrap_or_default();
        let now = self.handle.clock.now();
        disagreements
            .retain(|it| Duration::try_from(now.duration_since(it.since)).is_ok_and(|age| age >= self.patience));

        let objects: BTreeSet<_> = disagreements.iter().map(|it| (it.kind, it.key.clone())).collect();
        for (kind, _) in &self.owners {
            // Zero would claim an agreement that nobody has checked.
            match objects.iter().filter(|(its, _)| its == kind).count() {
                0 if !compared.contains(kind) => drop(self.disagreements.remove_label_values(&[kind.name])),
                count => self.disagreements.with_label_values(&[kind.name]).set(count as f64),
            }
        }
        for (kind, key) in self.logged.extract_if(.., |object| compared.contains(object.0) && !objects.contains(object))
        {
            tracing::info!(kind = kind.name, object = %key, "agreement again");
        }
        disagreements
            .into_iter()
            .filter(|it| self.logged.insert((it.kind, it.key.clone())))
            .take(DESCRIBED_AT_ONCE)
            .collect()
    }
}

async fn describe(Unwritten { kind, key, write, .. }: &Unwritten, handle: &Handle) -> String {
    let verb = write.verb();
    let Some(patch) = write.body().filter(|_| verb == "patch") else { return format!("Headroom would {verb} it") };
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
        self.child_handle.ready();
        self.round(ctx);
    }
}

impl Supervised for Reporter {}
