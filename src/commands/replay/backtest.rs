//! The backtest: replays one input twice in parallel, with its recorded settings and with a candidate ConfigMap.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    iter,
    path::Path,
    sync::{Once, OnceLock, mpsc::sync_channel},
    thread,
};

use anyhow::{Context, Result, anyhow};
use headroom_model::{
    Key, Options, Timestamp, kind,
    settings::{Effect, Settings},
};
use serde::Serialize;
use tracing::subscriber::{NoSubscriber, with_default};

use super::{
    timeline::{Sample, Timeline, Withdrawal},
    writes::WriteCounts,
};
use crate::commands::{
    Report,
    lent::Lent,
    words::{cores, span, table},
};
use crate::registry;
use headroom_input::{Entry, Input, InputError};
use headroom_replay::{Outcome, Source};

/// How many entries one replay may be ahead of the other.
const CHANNEL_SIZE: usize = 1024;
const MAX_CHANGED_NODES: usize = 10;
const NO_LAST_APPLIED: &str = "a version 1 recording cannot tell which keys kubectl apply would keep, so any that the new config lacks are dropped";
pub const AMOUNTS: [&str; 4] = ["Batch CPU", "Batch memory", "Mid CPU", "Mid memory"];

/// Reads the SLO ConfigMap in `path`. An invalid key is an error, because the controllers would ignore it.
pub fn candidate(path: &Path, options: &Options) -> Result<Entry> {
    let (wanted, mut found) = (&options.slo_config, None);
    for entry in Input::open(path, &[kind::CONFIG_MAP])? {
        found = Some(entry?).filter(|entry| entry.key == *wanted || entry.key.as_str() == wanted.name()).or(found);
    }
    let entry = found.with_context(|| format!("{} has no ConfigMap {}", path.display(), options.slo_config))?;
    match entry.view::<Settings>()?.findings().iter().find(|finding| finding.effect == Effect::KeyUnusable) {
        Some(finding) => Err(entry.origin.error(finding).into()),
        None => Ok(Entry { time: None, deleted: false, key: options.slo_config.clone(), ..entry }),
    }
}

#[derive(Serialize)]
pub struct Backtest {
    pub start: Timestamp,
    pub end: Timestamp,
    pub recorded: Run,
    pub candidate: Option<Run>,
    /// The nodes whose mean batch CPU differs most.
    pub movers: Vec<NodeChange>,
}

/// Cluster totals of one replay.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    mean: Lent,
    lowest: Lent,
    last: Lent,
    pub withdrawals: u64,
    pub first_withdrawals: Vec<Withdrawal>,
    writes: WriteCounts,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

/// A node's mean lent amounts in each run.
#[derive(Serialize)]
pub struct NodeChange {
    node: Key,
    recorded: Lent,
    candidate: Lent,
}

/// A table that both the terminal and the page show.
pub struct Rows {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Backtest {
    /// Also returns the final state of the run with the recorded settings.
    pub fn run(input: &mut Input, candidate: Option<Entry>, options: &Options) -> Result<(Self, Outcome)> {
        let ((sender, receiver), end, warning) = (sync_channel(CHANNEL_SIZE), &OnceLock::new(), Once::new());
        let (recorded, tried) = thread::scope(|scope| {
            let entries = receiver.into_iter().inspect(|entry: &Entry| {
                if entry.kind == kind::CONFIG_MAP && !entry.keeps_last_applied {
                    warning.call_once(|| tracing::warn!("{NO_LAST_APPLIED}"));
                }
            });
            let copy = Branch { entries: entries.map(Ok), end };
            let worker = candidate.map(|settings| scope.spawn(move || play(copy, Some(settings), options)));
            let entries = iter::from_fn(move || {
                let next = input.next();
                match &next {
                    Some(Ok(entry)) => drop(sender.send(entry.clone())),
                    _ => drop(end.set(input.end())),
                }
                next
            });
            let play_recorded = || play(Branch { entries, end }, None, options);
            // Both runs would log the same warnings, so only the candidate's are shown.
            let recorded =
                if worker.is_some() { with_default(NoSubscriber::new(), play_recorded) } else { play_recorded() };
            (recorded, worker.map(|worker| worker.join().unwrap_or_else(|_| Err(anyhow!("the backtest panicked")))))
        });
        let ((recorded, outcome), tried) = (recorded?, tried.transpose()?.map(|(timeline, _)| timeline));
        let (start, end) = (outcome.start, outcome.handle.clock.now());
        let length = recorded.elapsed(end);
        let movers = tried.as_ref().map(|tried| changed_nodes(&recorded, tried, length)).unwrap_or_default();
        let (recorded, candidate) = (Run::new(recorded, length), tried.map(|tried| Run::new(tried, length)));
        Ok((Self { start, end, recorded, candidate, movers }, outcome))
    }

    pub fn runs(&self) -> impl Iterator<Item = (&'static str, &Run)> {
        [("recorded", &self.recorded)].into_iter().chain(self.candidate.iter().map(|run| ("candidate", run)))
    }

    pub fn figures(&self) -> Rows {
        let row = |name: String, figure: &dyn Fn(&Run) -> (i64, String)| {
            let (figures, words): (Vec<_>, Vec<_>) = self.runs().map(|(_, run)| figure(run)).unzip();
            let change = figures.get(1).map(|after| change(figures[0], *after));
            [name].into_iter().chain(words).chain(change).collect::<Vec<_>>()
        };
        let amount = |lent: Lent, index: usize| (lent.0[index], lent.words()[index].clone());
        let number = |number: u64| (number as i64, number.to_string());
        let mut rows = Vec::new();
        for (index, name) in AMOUNTS.iter().enumerate() {
            rows.push(row(format!("{name}, mean"), &|run| amount(run.mean, index)));
            rows.push(row(format!("{name}, lowest"), &|run| amount(run.lowest, index)));
        }
        rows.push(row("Withdrawals".into(), &|run| number(run.withdrawals)));
        let kinds: BTreeSet<_> = self.runs().flat_map(|(_, run)| run.writes.0.keys()).collect();
        rows.extend(kinds.into_iter().map(|kind| row(format!("{kind} writes"), &|run| number(run.writes.of(kind)))));
        let columns = if self.candidate.is_some() { 4 } else { 2 };
        Rows { header: ["Whole cluster", "Recorded", "Candidate", "Change"][..columns].into(), rows }
    }

    pub fn changed_node_rows(&self) -> Rows {
        let row = |NodeChange { node, recorded, candidate }: &NodeChange| {
            let (before, after) = (recorded.0[0], candidate.0[0]);
            vec![node.to_string(), cores(before), cores(after), change(before, after)]
        };
        Rows {
            header: vec!["Mean batch CPU", "Recorded", "Candidate", "Change"],
            rows: self.movers.iter().map(row).collect(),
        }
    }
}

impl Report for Backtest {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { start, end, .. } = *self;
        writeln!(out, "Replayed {}, from {start:.0} to {end:.0}.", span(start, end))?;
        [self.figures(), self.changed_node_rows()]
            .into_iter()
            .try_for_each(|rows| table(out, &rows.header, 1, rows.rows))
    }
}

impl Run {
    fn new(timeline: Timeline, length: i64) -> Self {
        let Timeline { total, samples, latest, first_withdrawals, writes, .. } = timeline;
        let (mean, lowest, last) = (total.mean(length), total.lowest(), total.now);
        Self { mean, lowest, last, withdrawals: latest.withdrawals, first_withdrawals, writes, samples }
    }
}

fn change(before: i64, after: i64) -> String {
    match before {
        _ if before == after => "same".into(),
        0 => "new".into(),
        _ => format!("{:+.1}%", (after as f64 / before as f64 - 1.0) * 100.0),
    }
}

fn changed_nodes(recorded: &Timeline, tried: &Timeline, length: i64) -> Vec<NodeChange> {
    let pairs = recorded.nodes.iter().filter_map(|(node, level)| {
        Some(NodeChange {
            node: node.clone(),
            recorded: level.mean(length),
            candidate: tried.nodes.get(node)?.mean(length),
        })
    });
    let distance = |change: &NodeChange| change.recorded.0[0].abs_diff(change.candidate.0[0]);
    let mut movers: Vec<_> = pairs.filter(|change| distance(change) > 0).collect();
    movers.sort_by_key(|change| std::cmp::Reverse(distance(change)));
    movers.truncate(MAX_CHANGED_NODES);
    movers
}

fn play(mut source: impl Source, candidate: Option<Entry>, options: &Options) -> Result<(Timeline, Outcome)> {
    let mut timeline = Timeline::default();
    let outcome = registry::replay(options).with(candidate).play(&mut source, &mut timeline)?;
    Ok((timeline, outcome))
}

/// One replay's share of the input, which is read only once because it may be a pipe.
struct Branch<'a, I> {
    entries: I,
    /// Set when the input has been read to its end.
    end: &'a OnceLock<Option<Timestamp>>,
}

impl<I: Iterator> Iterator for Branch<'_, I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<Self::Item> {
        self.entries.next()
    }
}

impl<I: Iterator<Item = Result<Entry, InputError>>> Source for Branch<'_, I> {
    fn end(&self) -> Option<Timestamp> {
        *self.end.get()?
    }
}
