//! One input played twice at once: with its own settings, and with a candidate's.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::Path,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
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
    writes::Counts,
};
use crate::commands::{
    lent::Lent,
    words::{cores, span, table},
};
use crate::registry;
use headroom_input::{Entry, Input, InputError};
use headroom_replay::{Outcome, Source};

/// How many entries one replay may be ahead of the other.
const LEAD: usize = 1024;
const LISTED_MOVERS: usize = 10;
pub const AMOUNTS: [&str; 4] = ["Batch CPU", "Batch memory", "Mid CPU", "Mid memory"];

/// The SLO ConfigMap in `path`. A key that cannot be used would only freeze the amounts, and so is refused.
pub fn candidate(path: &Path, options: &Options) -> Result<Entry> {
    let mut found = None;
    for entry in Input::open(path, &[kind::CONFIG_MAP])? {
        found = Some(entry?).filter(|entry| is_settings(entry, options)).or(found);
    }
    let entry = found.with_context(|| format!("{} has no ConfigMap {}", path.display(), options.slo_config))?;
    match entry.view::<Settings>()?.findings().iter().find(|finding| finding.effect == Effect::KeyUnusable) {
        Some(finding) => Err(entry.origin.fault(finding).into()),
        None => Ok(Entry { time: None, deleted: false, key: options.slo_config.clone(), ..entry }),
    }
}

fn is_settings(entry: &Entry, Options { slo_config, .. }: &Options) -> bool {
    entry.kind == kind::CONFIG_MAP && (entry.key == *slo_config || entry.key.as_str() == slo_config.name())
}

#[derive(Serialize)]
pub struct Backtest {
    pub start: Timestamp,
    pub end: Timestamp,
    pub recorded: Run,
    pub candidate: Option<Run>,
    /// The nodes whose mean batch CPU differs most.
    pub movers: Vec<Mover>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    mean: Lent,
    lowest: Lent,
    last: Lent,
    pub withdrawals: u64,
    pub first_withdrawals: Vec<Withdrawal>,
    writes: Counts,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

#[derive(Serialize)]
pub struct Mover {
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
    /// The outcome is that of the recorded settings.
    pub fn run(input: &mut Input, candidate: Option<Entry>, options: &Options) -> Result<(Self, Outcome)> {
        let (copies, received) = sync_channel(LEAD);
        let (recorded, tried) = thread::scope(|scope| {
            let trial = candidate.map(|settings| {
                let mut copy = Trial { received, end: None, has_warned: false };
                scope.spawn(move || play(&mut copy, Some(settings), options))
            });
            let mut tee = Tee { input, copies };
            // Both runs would log the same warnings, and the candidate's are the ones that matter.
            let recorded = match trial {
                Some(_) => with_default(NoSubscriber::new(), || play(&mut tee, None, options)),
                None => play(&mut tee, None, options),
            };
            drop(tee);
            (recorded, trial.map(|trial| trial.join().unwrap_or_else(|_| Err(anyhow!("the backtest panicked")))))
        });
        let ((recorded, outcome), tried) = (recorded?, tried.transpose()?.map(|(timeline, _)| timeline));
        let (start, end) = (outcome.start, outcome.handle.clock.now());
        let length = recorded.elapsed(end);
        let movers = tried.as_ref().map(|tried| movers(&recorded, tried, length)).unwrap_or_default();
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

    pub fn mover_rows(&self) -> Rows {
        let row = |Mover { node, recorded, candidate }: &Mover| {
            let (before, after) = (recorded.0[0], candidate.0[0]);
            vec![node.to_string(), cores(before), cores(after), change(before, after)]
        };
        Rows {
            header: vec!["Mean batch CPU", "Recorded", "Candidate", "Change"],
            rows: self.movers.iter().map(row).collect(),
        }
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { start, end, .. } = *self;
        writeln!(out, "Replayed {}, from {start:.0} to {end:.0}.", span(start, end))?;
        [self.figures(), self.mover_rows()].into_iter().try_for_each(|Rows { header, rows }| {
            let header: Vec<_> = header.iter().map(|title| title.to_uppercase()).collect();
            table(out, &header.iter().map(String::as_str).collect::<Vec<_>>(), 1, rows)
        })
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

fn movers(recorded: &Timeline, tried: &Timeline, length: i64) -> Vec<Mover> {
    let pairs = recorded.nodes.iter().filter_map(|(node, level)| {
        Some(Mover { node: node.clone(), recorded: level.mean(length), candidate: tried.nodes.get(node)?.mean(length) })
    });
    let distance = |mover: &Mover| mover.recorded.0[0].abs_diff(mover.candidate.0[0]);
    let mut movers: Vec<_> = pairs.filter(|mover| distance(mover) > 0).collect();
    movers.sort_by_key(|mover| std::cmp::Reverse(distance(mover)));
    movers.truncate(LISTED_MOVERS);
    movers
}

fn play(source: &mut impl Source, candidate: Option<Entry>, options: &Options) -> Result<(Timeline, Outcome)> {
    let mut timeline = Timeline::default();
    let outcome = registry::replay(options).with(candidate).play(source, &mut timeline)?;
    Ok((timeline, outcome))
}

enum Copied {
    Entry(Entry),
    End(Option<Timestamp>),
}

/// The input is read once, since it may be a pipe.
struct Tee<'a> {
    input: &'a mut Input,
    copies: SyncSender<Copied>,
}

impl Iterator for Tee<'_> {
    type Item = Result<Entry, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.input.next();
        let copy = if let Some(Ok(entry)) = &next { Copied::Entry(entry.clone()) } else { Copied::End(self.end()) };
        self.copies.send(copy).ok();
        next
    }
}

impl Source for Tee<'_> {
    fn end(&self) -> Option<Timestamp> {
        self.input.end()
    }
}

/// The copy of the input that the candidate is tried on.
struct Trial {
    received: Receiver<Copied>,
    end: Option<Timestamp>,
    has_warned: bool,
}

impl Iterator for Trial {
    type Item = Result<Entry, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = match self.received.recv().ok()? {
            Copied::Entry(entry) => entry,
            Copied::End(end) => {
                self.end = end;
                return None;
            }
        };
        if entry.kind == kind::CONFIG_MAP && !entry.keeps_last_applied && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "a version 1 recording cannot tell which keys kubectl apply would keep, so any that the new config lacks are dropped"
            );
        }
        Some(Ok(entry))
    }
}

impl Source for Trial {
    fn end(&self) -> Option<Timestamp> {
        self.end
    }
}
