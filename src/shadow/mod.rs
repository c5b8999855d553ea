//! `--shadow`: reports where the stored state disagrees with ours.
//!
//! A shadow is a replica that never leads, so every write that stays in its writer's queue is a disagreement.

mod describe;
mod summary;

use std::{collections::BTreeSet, time::Duration};

pub use self::summary::Summary;
use self::{describe::describe, summary::Disagreement};
use actix::prelude::*;
use headroom_model::Kind;
use headroom_runtime::{Child, ChildHandle, Handle, Page, Stage, State, Supervised, Tree, Unwritten};
use prometheus::GaugeVec;

const INTERVALS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));
/// Describing a disagreement takes a live read, so one comparison logs at most this many.
const DESCRIBED_AT_ONCE: usize = 50;
/// For one object. The summary has all.
const LOGGED_FIELDS: usize = 8;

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
            summary: handle.shared(),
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
    summary: Summary,
}

impl Reporter {
    fn round(&mut self, ctx: &mut Context<Self>) {
        let handle = self.handle.clone();
        let state = async move { Some((handle.supervisor()?.tree().await.ok()?, handle.unwritten().await)) };
        let round = state.into_actor(self).then(|state, reporter, _| {
            let (unlogged, handle) = (reporter.update(state), reporter.handle.clone());
            fut::wrap_future(async move {
                for unwritten in unlogged {
                    let fields = describe(&unwritten, &handle).await;
                    for Disagreement { kind, object, field, stored, headroom, explained_by, .. } in fields.iter().take(LOGGED_FIELDS) {
                        let explained_by = explained_by.unwrap_or("no documented difference");
                        tracing::warn!(kind, %object, field, koord_manager = stored, headroom, explained_by, "disagreement");
                    }
                    handle.shared::<Summary>().lock().described.insert((unwritten.kind.name, unwritten.key), fields);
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

        let objects: BTreeSet<_> = disagreements.iter().map(|it| (it.kind.name, it.key.clone())).collect();
        let mut totals = self.summary.lock();
        for (kind, _) in &self.owners {
            // Zero would claim an agreement that nobody has checked.
            match objects.iter().filter(|(its, _)| *its == kind.name).count() {
                0 if !compared.contains(kind) => {
                    totals.objects.remove(kind.name);
                    self.disagreements.remove_label_values(&[kind.name]).ok();
                }
                count => {
                    totals.objects.insert(kind.name, count);
                    self.disagreements.with_label_values(&[kind.name]).set(count as f64);
                }
            }
        }
        let agrees = |id: &(&str, _)| compared.iter().any(|kind| kind.name == id.0) && !objects.contains(id);
        for ((kind, object), _) in Vec::from_iter(totals.described.extract_if(.., |id, _| agrees(id))) {
            totals.ended += 1;
            tracing::info!(kind, %object, "agreement again");
        }
        disagreements.retain(|it| !totals.described.contains_key(&(it.kind.name, it.key.clone())));
        disagreements.truncate(DESCRIBED_AT_ONCE);
        disagreements
    }
}

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.child_handle.ready();
        self.round(ctx);
    }
}

impl Supervised for Reporter {
    fn wind_down(&mut self, ctx: &mut Context<Self>) {
        tracing::info!("shadow summary: {}", self.summary.lock().sentence());
        ctx.stop();
    }
}
