//! Chooses thresholds on the earlier part of the history, and scores them on the later part.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Result, ensure};
use headroom_model::{
    Timestamp,
    settings::{Section, Settings},
    views::Node,
};
use headroom_risk::{HORIZON, PerResource};
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    scan::History,
    trials::{CONFIGURED, MAX_THRESHOLD, Results, Score, period_seconds},
};
use crate::commands::words::{self, count, percent, span};

/// The name of the row for nodes that match no rule.
const NO_RULE: &str = "(cluster)";
/// Two daily cycles to choose on, and one to check on.
const ENOUGH_HOURS: i64 = 72;
/// A burst makes an overrun of about an hour. A risk cannot be told from zero with fewer of those than this.
const ENOUGH_OVERRUNS: f64 = 3.0;
/// Added to a strategy's index, this makes a threshold that no real setting has.
const PROBE: usize = 1_000_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    pub input: String,
    pub start: Timestamp,
    /// Thresholds are chosen on what came before this, and all figures are from what came after.
    pub split: Timestamp,
    pub end: Timestamp,
    pub risk_percent: f64,
    /// The nodes that match no rule, and then each rule that has nodes.
    pub rules: Vec<Group>,
    pub total: Group,
    pub warnings: Vec<String>,
    /// As YAML.
    pub config_map: String,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    pub nodes: usize,
    pub today: PerResource<Figures>,
    pub advised: PerResource<Figures>,
    /// For each threshold from 0 to 100, on the nodes that would lend.
    pub curve: PerResource<Vec<Figures>>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// The lowest and the highest among the nodes; `None` if colocation is off for all of them.
    pub thresholds: Option<(usize, usize)>,
    /// The mean, in cores or GiB.
    pub lent: f64,
    pub lent_percent: f64,
    pub overrun_percent: f64,
}

/// One resource of one node.
#[derive(Clone, Copy)]
struct Member<'a> {
    results: &'a Results,
    /// Its thresholds, or `None` where colocation is off.
    today: Option<usize>,
    advised: Option<usize>,
}

fn thresholds(settings: &Settings, node: &Node) -> PerResource<Option<usize>> {
    let colocation = settings.colocation(node).value;
    let lending = PerResource { cpu: colocation.cpu, memory: colocation.memory };
    lending.map(|lending| colocation.enabled.then(|| lending.reclaim_threshold.0.try_into().unwrap_or(0)))
}

impl Advice {
    pub fn new(input: String, history: &History, risk_percent: f64) -> Result<Self> {
        let History { start, end, .. } = *history;
        // The last hour has no next hour to be compared with.
        let scored_seconds = end.duration_since(start).as_secs() - HORIZON.as_secs() as i64;
        let period = period_seconds(end.duration_since(start).as_secs());
        let boundary = (scored_seconds as f64 * 2.0 / 3.0 / period as f64).round() as usize;
        let (earlier, later, split_second) = (0..boundary, boundary..usize::MAX, boundary as i64 * period);
        let has_scores = |periods: &Range<usize>| {
            let mut nodes = history.nodes.values();
            nodes.any(|(_, trials)| trials.results.cpu.score_of(None, periods.clone()).node_seconds > 0.0)
        };
        ensure!(
            has_scores(&earlier) && has_scores(&later),
            "too little history: the reports span {}, and both its earlier and its later part need over an hour of them \
             with no gap; record at least three days",
            span(start, end)
        );

        let today = history.config_map.settings();
        let names = Vec::from_iter(
            [NO_RULE.into()].into_iter().chain(today.rules(Section::Colocation).iter().map(words::rule)),
        );
        let choices = choose(history, names.len(), earlier, risk_percent);
        let config_map = history.config_map.with_thresholds(|index| choices[index].map(|it| Some(it?.0)));
        let advised = config_map.settings();

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (node, trials) in history.nodes.values() {
            let index = today.rule_for(Section::Colocation, &node.labels).map_or(0, |rule| rule.index + 1);
            let both = thresholds(&today, node).zip(thresholds(&advised, node), |today, advised| (today, advised));
            let member =
                trials.results.as_ref().zip(both, |results, (today, advised)| Member { results, today, advised });
            groups.entry(index).or_default().push(member);
        }
        let scorer = Scorer { periods: later, seconds: (scored_seconds - split_second).max(1) as f64 };
        let mut advice = Self {
            input,
            start,
            split: start + SignedDuration::from_secs(split_second),
            end,
            risk_percent,
            rules: groups.iter().map(|(index, members)| scorer.group(&names[*index], members)).collect(),
            total: scorer.group("total", &groups.into_values().collect::<Vec<_>>().concat()),
            warnings: Vec::new(),
            config_map: config_map.yaml()?,
        };
        advice.warnings = advice.warnings(names.iter().zip(choices), &config_map.unknown_keys);
        Ok(advice)
    }

    fn warnings<'a>(
        &self,
        choices: impl Iterator<Item = (&'a String, Choice)>,
        unknown_keys: &[String],
    ) -> Vec<String> {
        let (risk, mut warnings) = (self.risk_percent, Vec::new());
        let is_short = self.end.duration_since(self.start).as_hours() < ENOUGH_HOURS;
        if is_short {
            let length = span(self.start, self.end);
            warnings.push(format!(
                "too little history to rely on: {length}. Record at least three days, and better a week"
            ));
        }
        for (name, choice) in choices.filter(|_| !is_short && risk > 0.0) {
            let (hours, needed) =
                (choice.cpu.map(|(_, score)| score.node_seconds / 3600.0), ENOUGH_OVERRUNS * 100.0 / risk);
            if let Some(hours) = hours.filter(|hours| *hours < needed) {
                warnings.push(format!(
                    "{name} has too little history for a risk of {risk}%: {hours:.0} node-hours, of the {needed:.0} needed"
                ));
            }
        }
        for group in &self.rules {
            for (resource, advised) in group.advised.named().into_iter().filter(|(_, it)| it.overrun_percent > risk) {
                let (name, overrun) = (&group.name, percent(advised.overrun_percent));
                warnings
                    .push(format!("in the later part {name} overran {overrun} for {resource}, which is over {risk}%"));
            }
        }
        if !unknown_keys.is_empty() {
            let (number, names) = (count(unknown_keys.len() as u64, "key"), unknown_keys.join(", "));
            warnings.push(format!("the input lacks the values of {number}; copy them into the ConfigMap: {names}"));
        }
        warnings
    }
}

/// A strategy's thresholds, and their scores on the earlier part; `None` if it governs no node with a history.
type Choice = PerResource<Option<(usize, Score)>>;

/// For the cluster's strategy and each rule, the lowest threshold that lends most within the risk.
fn choose(history: &History, strategies: usize, periods: Range<usize>, risk_percent: f64) -> Vec<Choice> {
    // Each strategy gets a threshold of its own, so a node's merged settings tell which one governs it, if any does.
    let probe =
        history.config_map.with_thresholds(|index| PerResource::default().map(|()| Some(PROBE + index))).settings();
    let mut governed = vec![PerResource::<Vec<&Results>>::default(); strategies];
    for (node, trials) in history.nodes.values() {
        let strategy = thresholds(&probe, node).map(|it| it?.checked_sub(PROBE).filter(|index| *index < strategies));
        strategy.cpu.into_iter().for_each(|index| governed[index].cpu.push(&trials.results.cpu));
        strategy.memory.into_iter().for_each(|index| governed[index].memory.push(&trials.results.memory));
    }
    let best = |nodes: Vec<&Results>| {
        let score = |threshold| nodes.iter().map(|node| node.score_of(Some(threshold), periods.clone())).sum::<Score>();
        let scores = (0..=MAX_THRESHOLD).map(|threshold| (threshold, score(threshold)));
        let allowed = scores.filter(|(_, score)| score.node_seconds > 0.0 && score.overrun_percent() <= risk_percent);
        // A gain in the last digits is rounding.
        allowed.reduce(|best, next| if next.1.lent > best.1.lent * 1.0001 { next } else { best })
    };
    governed.into_iter().map(|nodes| nodes.map(best)).collect()
}

/// Scores the later part.
struct Scorer {
    periods: Range<usize>,
    seconds: f64,
}

impl Scorer {
    fn group(&self, name: &str, members: &[PerResource<Member>]) -> Group {
        let (cpu, memory): (Vec<_>, Vec<_>) = members.iter().map(|member| (member.cpu, member.memory)).unzip();
        let both = PerResource { cpu: &cpu[..], memory: &memory[..] };
        let point = |members, threshold| self.figures(members, |member| member.advised.and(Some(threshold)));
        Group {
            name: name.into(),
            nodes: members.len(),
            today: both.map(|members| self.figures(members, |member| member.today)),
            advised: both.map(|members| self.figures(members, |member| member.advised)),
            curve: both.map(|members| (0..=MAX_THRESHOLD).map(|threshold| point(members, threshold)).collect()),
        }
    }

    fn figures(&self, members: &[Member], threshold: impl Fn(&Member) -> Option<usize>) -> Figures {
        let candidate = |member| threshold(member).map(|percent| percent.min(CONFIGURED));
        let score: Score = members.iter().map(|it| it.results.score_of(candidate(it), self.periods.clone())).sum();
        let thresholds = || members.iter().filter_map(&threshold);
        Figures {
            thresholds: thresholds().min().zip(thresholds().max()),
            lent: score.lent / self.seconds,
            lent_percent: 100.0 * score.lent / score.capacity.max(f64::MIN_POSITIVE),
            overrun_percent: score.overrun_percent(),
        }
    }
}
