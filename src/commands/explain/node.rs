//! One node's decision with all its inputs, as `explain node NAME -o json` prints it.

use headroom_model::{
    Bytes, Compute, Key, MilliCpu, Timestamp,
    settings::{Colocation, Section, Setting, Validity},
    views::{Node, Pod, pod_usage::ReportedPods},
};
use headroom_node_resource::{
    Batch, Decision, Forecast, Mid, State, describe_skew,
    desired::{Difference, LENT},
    formula::{Basis, Both, Load, PodLoad},
};
use headroom_risk::{Fractions, PerResource};
use headroom_runtime::Index;
use serde::Serialize;

use crate::commands::snapshot::{Decided, Snapshot};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub name: Key,
    pub state: State,
    pub time: Timestamp,
    pub reported: Option<Timestamp>,
    pub report_age_seconds: Option<i64>,
    #[serde(skip)]
    pub colocation: Colocation,
    pub load: Option<Load>,
    pub normalization: Option<f64>,
    pub batch: Option<Batch>,
    pub mid: Option<Mid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<AtRisk>,
    /// The prod and mid pods, which add up to the batch formula's `pods` and the mid formula's `prodRequests`.
    pub pods: Vec<PodRow>,
    pub stored: Vec<Stored>,
    pub taken: Vec<super::taken::Taken>,
    pub settings: Vec<Source>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    pub name: Key,
    /// What the batch formula subtracts for it.
    pub holds: Compute,
    pub basis: Both<Basis, Basis>,
    pub prod_request: Compute,
}

/// How a node that lends at a stated risk came to its risk margin.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AtRisk {
    pub risk_percent: f64,
    pub history_hours: f32,
    /// `None` until an hour of history has been checked.
    pub overrun_percent: Option<PerResource<f64>>,
    /// As the batch formula counts it, without the pods that have no usage yet.
    pub usage: Compute,
    pub peak: Compute,
    /// What is kept back above the peak.
    pub margin: Compute,
}

impl AtRisk {
    fn new(decision: &Decision) -> Option<Self> {
        let Forecast { observation, history, margins, .. } = decision.forecast.as_ref()?;
        let (capacity, terms) = (decision.load.as_ref()?.capacity, decision.batch.as_ref()?.terms);
        let amount = |shares: Fractions| {
            let exact = PerResource::<f64>::from(capacity).zip(shares, |all, share| (all * f64::from(share)).round());
            Compute { cpu: MilliCpu(exact.cpu as i64), memory: Bytes(exact.memory as i64) }
        };
        let kept = Compute {
            cpu: terms.cpu.capacity - terms.cpu.margin - terms.cpu.left,
            memory: terms.memory.capacity - terms.memory.margin - terms.memory.left,
        };
        let (peak, overruns) = (amount(margins.map(|margin| margin.forecast)), history.overruns());
        Some(Self {
            risk_percent: decision.colocation.overrun_risk?,
            history_hours: history.hours(),
            overrun_percent: overruns.percent(overruns.overrun),
            usage: amount(observation.usage),
            peak,
            margin: kept - amount(observation.unmeasured) - peak,
        })
    }
}

#[derive(Serialize)]
pub struct Source {
    pub key: &'static str,
    #[serde(flatten)]
    pub setting: Setting,
}

/// One resource as the node has it, beside what was decided.
#[derive(Serialize)]
pub struct Stored {
    pub resource: &'static str,
    pub stored: Option<i64>,
    pub decided: Option<i64>,
    /// `None` where the two agree.
    pub difference: Option<Mismatch>,
}

/// Why a stored amount differs from the decided one, in rising order of importance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Mismatch {
    UnderThreshold,
    Frozen,
    Withdrawn,
    NotYetWritten,
}

impl Explanation {
    pub fn new(snapshot: &Snapshot, Decided { name, node, decision, .. }: Decided) -> Self {
        let settings = snapshot.decider().settings();
        let sections = [Section::Colocation, Section::Normalization, Section::Amplification];
        let sources = |section: Section| {
            settings.sources(section, &node).into_iter().map(move |setting| Source { key: section.key(), setting })
        };
        let broken =
            settings.findings().iter().filter_map(|it| Some((it.section.filter(|its| sections.contains(its))?, it)));
        let broken = broken.map(|(section, finding)| match settings.validity(section) {
            Validity::Current => format!("{finding}; {}", finding.effect),
            Validity::LastGood => format!("{finding}; the key's last good value applies"),
            Validity::Unknown => format!("{finding}; a manager that saw a good value of this key still uses that"),
        });
        let reported = decision.report().map(|report| report.made(snapshot.now()));
        let skew = describe_skew(&decision, snapshot.now());
        let pods = decision.load.iter().flat_map(|load| &load.pods);
        let reported_pods = snapshot.handle.store::<ReportedPods>().get(name.as_str());
        let mut keys = reported_pods.and_then(|pods| pods.0.clone()).unwrap_or_default();
        let running = snapshot.handle.store::<Pod>().by(Index::NODE, name.as_str());
        keys.extend(running.iter().map(|pod| (pod.id, pod.key.clone())));
        let mut pods: Vec<_> = pods.map(|pod| PodRow::new(pod, keys.get(&pod.id), &decision.colocation)).collect();
        pods.sort_by_key(|pod| (pod.name.clone(), pod.holds.cpu, pod.holds.memory));
        Self {
            taken: super::taken::Taken::all(&snapshot.handle, &name, &node),
            name,
            state: decision.state,
            time: snapshot.now(),
            reported,
            report_age_seconds: reported.map(|time| snapshot.now().duration_since(time).as_secs()),
            pods,
            forecast: AtRisk::new(&decision),
            stored: Stored::all(&node, &decision),
            settings: sections
                .into_iter()
                .filter(|it| settings.validity(*it) != Validity::Unknown)
                .flat_map(sources)
                .collect(),
            problems: broken.chain(decision.problems.into_iter().map(|problem| problem.0)).chain(skew).collect(),
            colocation: decision.colocation,
            load: decision.load,
            normalization: decision.normalization,
            batch: decision.batch,
            mid: decision.mid,
        }
    }
}

impl PodRow {
    /// A departed pod has no `key` if its NodeMetric changed between the two reads of it.
    fn new(pod: &PodLoad, key: Option<&Key>, colocation: &Colocation) -> Self {
        let (cpu, memory) =
            (pod.counted::<MilliCpu>(colocation.cpu.policy), pod.counted::<Bytes>(colocation.memory.policy));
        Self {
            name: key.cloned().unwrap_or_else(|| "<unknown>".into()),
            holds: Compute { cpu: cpu.0, memory: memory.0 },
            basis: Both { cpu: cpu.1, memory: memory.1 },
            prod_request: pod.prod_request,
        }
    }
}

impl Stored {
    /// The resources that the node has or should have.
    pub fn all(node: &Node, decision: &Decision) -> Vec<Self> {
        let row = |resource, decided, difference| Self {
            resource,
            stored: node.allocatable.get(resource),
            decided,
            difference,
        };
        let is_frozen = matches!(decision.state, State::Frozen | State::AwaitingUsage);
        let frozen = LENT.into_iter().filter(|_| is_frozen).map(|resource| row(resource, None, Some(Mismatch::Frozen)));
        let difference = |resource, decided| match decision.node.difference_in(resource, decided, node) {
            Difference::None => None,
            Difference::Minor => Some(Mismatch::UnderThreshold),
            Difference::Major if decided.is_none() && LENT.contains(&resource) => Some(Mismatch::Withdrawn),
            Difference::Major => Some(Mismatch::NotYetWritten),
        };
        let decided = decision.node.amounts.iter().map(|&(name, amount)| row(name, amount, difference(name, amount)));
        let mut all: Vec<_> = frozen.chain(decided).filter(|it| it.stored.or(it.decided).is_some()).collect();
        all.sort_by_key(|it| (!LENT.contains(&it.resource), it.resource));
        all
    }
}
