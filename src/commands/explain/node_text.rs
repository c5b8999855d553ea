//! A node's explanation as worked sums.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use headroom_model::{
    Compute, Percent, escaped, names,
    settings::{Policy, Section, Source},
};
use headroom_node_resource::{
    Batch, Mid, State,
    formula::{Basis, Both, Load, MidBase},
};
use humantime::format_duration;
use serde_json::json;

use super::node::{AtRisk, Explanation, Mismatch, PodRow, Stored};
use crate::commands::{
    Report,
    words::{amount, span, table},
};

/// Pods listed under each term, for each of CPU and memory.
const LARGEST: usize = 3;

/// The lines of one sum, in two columns.
#[derive(Default)]
struct Sum(Vec<Vec<String>>);

/// The same field of the CPU terms and the memory terms.
macro_rules! both {
    ($terms:expr, $field:ident) => {
        Compute { cpu: $terms.cpu.$field, memory: $terms.memory.$field }
    };
}

impl Sum {
    fn line(&mut self, label: impl Into<String>, amounts: Compute) {
        self.partial(label, Some(amounts.cpu.0), Some(amounts.memory.0));
    }

    fn partial(&mut self, label: impl Into<String>, cpu: Option<i64>, memory: Option<i64>) {
        self.0.push(vec![label.into(), amount(names::CPU, cpu), amount(names::MEMORY, memory)]);
    }

    /// A part of the term above, left out where it is nothing.
    fn part(&mut self, label: &str, amounts: Compute) {
        if amounts != Compute::default() {
            self.line(format!("      {label}"), amounts);
        }
    }

    /// Shows a sum that has come out below zero, before it is raised.
    fn floor(&mut self, left: Compute) {
        if left != left.max(Compute::default()) {
            self.line("= remainder, raised to zero", left);
        }
    }

    fn reserved(&mut self, load: &Load) {
        self.part("reserved by the kubelet", load.kubelet_reserved);
        self.part("reserved by annotation", load.annotation_reserved);
    }

    /// The pods that are largest in CPU or in memory, and the rest as one.
    fn largest(&mut self, pods: &[PodRow], weight: fn(&PodRow) -> Compute, label: fn(&PodRow) -> String) {
        let mut rest: Vec<_> = pods.iter().filter(|pod| weight(pod) != Compute::default()).collect();
        let orders: [fn(Compute) -> i64; 2] = [|it| it.cpu.0, |it| it.memory.0];
        for order in orders {
            rest.sort_by_key(|pod| (Reverse(order(weight(pod))), &pod.name));
            rest.drain(..LARGEST.min(rest.len())).for_each(|pod| self.part(&label(pod), weight(pod)));
        }
        self.part(&format!("{} more", rest.len()), rest.into_iter().map(weight).sum());
    }

    fn print(self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        table(out, &[title, "CPU", "MEMORY"], 1, self.0)
    }
}

/// Once where CPU and memory agree.
fn pair(cpu: String, memory: String) -> String {
    if cpu == memory { cpu } else { format!("{cpu}, {memory}") }
}

impl Mismatch {
    /// The `STATUS` column.
    pub fn status(difference: Option<Self>) -> &'static str {
        match difference {
            None => "up to date",
            Some(Self::UnderThreshold) => "within the write threshold",
            Some(Self::Frozen) => "frozen",
            Some(Self::Withdrawn) => "to be withdrawn",
            Some(Self::NotYetWritten) => "not written yet",
        }
    }
}

fn basis(basis: Basis) -> String {
    match basis {
        Basis::Usage => "usage",
        Basis::Request => "request",
        Basis::Unmeasured => "request, no usage yet",
        Basis::Exclusive => "LSE request",
        Basis::Departed => "gone, last usage",
    }
    .into()
}

impl Explanation {
    fn headline(&self) -> String {
        let (name, limit) = (&self.name, format_duration(self.colocation.degrade_time));
        let age = self.reported.map(|time| span(time, self.time)).unwrap_or_default();
        match self.state {
            State::Lending => format!("{name} lends. Its report is {age} old, and goes stale at {limit}."),
            State::StaleReport => format!("{name} lends nothing: its report is {age} old, and went stale at {limit}."),
            State::AwaitingUsage => {
                format!("{name} keeps its amounts for up to {limit}: koordlet's reports have no usage.")
            }
            State::NoReport => format!("{name} lends nothing: koordlet has reported no usage."),
            State::Disabled if self.is_enabled_for_it() => {
                format!("{name} lends nothing: colocation is off for the cluster, which overrules the node's enable.")
            }
            State::Disabled => format!("{name} lends nothing: enable is false for it."),
            State::Frozen => format!(
                "{name} cannot be explained, as colocation-config is broken. A manager that saw a good value still uses that, and one started since leaves the node as stored."
            ),
        }
    }

    fn is_enabled_for_it(&self) -> bool {
        let mut colocation = self.settings.iter().filter(|it| it.key == Section::Colocation.key());
        colocation.any(|it| it.setting.path == "enable" && it.setting.value == true)
    }

    fn batch(&self, batch: &Batch, load: &Load) -> Sum {
        let (terms, settings, mut sum) = (batch.terms, &self.colocation, Sum::default());
        sum.line("  capacity", both!(terms, capacity));
        let (cpu, memory) = (settings.cpu.reclaim_threshold.0, settings.memory.reclaim_threshold.0);
        sum.line(format!("- safety margin (reclaim threshold: CPU {cpu}%, memory {memory}%)"), both!(terms, margin));
        sum.line("- system or reserved, the larger", both!(terms, system).max(both!(terms, reserved)));
        let memory = (terms.memory.policy != Policy::Request).then_some(terms.memory.system.0);
        let label = if memory.is_some() { "" } else { " (memory: not counted)" };
        sum.partial(format!("      system and host applications{label}"), Some(terms.cpu.system.0), memory);
        sum.reserved(load);
        let [cpu, memory] = [terms.cpu.policy, terms.memory.policy].map(|it| json!(it).as_str().unwrap_or("").into());
        sum.line(format!("- prod and mid pods, by {}", pair(cpu, memory)), both!(terms, pods));
        sum.largest(
            &self.pods,
            |pod| pod.holds,
            |pod| format!("{} ({})", pod.name, pair(basis(pod.basis.cpu), basis(pod.basis.memory))),
        );
        if let Some(((cpu, memory), risk)) =
            terms.cpu.risk_margin.zip(terms.memory.risk_margin).zip(settings.overrun_risk)
        {
            sum.line(format!("- risk margin (overrunRiskPercent: {risk})"), Compute { cpu, memory });
        }
        sum.floor(both!(terms, left));
        if terms.cpu.cap.is_some() || terms.memory.cap.is_some() {
            sum.partial("  at most", terms.cpu.cap.map(|cap| cap.0), terms.memory.cap.map(|cap| cap.0));
        }
        if batch.amount != both!(terms, amount) {
            sum.line("= subtotal", both!(terms, amount));
        }
        if let Some(ratio) = self.normalization.filter(|_| batch.origin != both!(terms, amount)) {
            sum.line(format!("  with CPU normalized by {ratio:.2}"), batch.origin);
        }
        if batch.third_party != Compute::default() {
            sum.line("- third-party allocations", batch.third_party);
            sum.floor(batch.origin - batch.third_party);
        }
        sum.line("= batch", batch.amount);
        batch.zones.iter().for_each(|zone| sum.line(format!("      in zone {}", zone.name), zone.amount));
        sum
    }

    fn mid(&self, mid: &Mid, load: &Load) -> Sum {
        let mut sum = Sum::default();
        match (mid.cpu.base, mid.memory.base) {
            (MidBase::Usage(cpu), MidBase::Usage(memory)) => {
                let terms = Both { cpu, memory };
                if cpu.percent != Percent(0) {
                    sum.line("  capacity", both!(mid, capacity));
                    sum.line("- system or reserved, the larger", both!(terms, system).max(both!(terms, reserved)));
                    sum.part("system and prod host applications", both!(terms, system));
                    sum.reserved(load);
                    sum.line("- prod requests", both!(terms, prod_requests));
                    sum.largest(&self.pods, |pod| pod.prod_request, |pod| pod.name.to_string());
                    sum.line("= unallocated, at least zero", both!(terms, unallocated));
                }
                sum.line(format!("  {}% of what is unallocated", cpu.percent.0), both!(terms, spare));
                sum.line("+ reclaimable or unused, the smaller", both!(terms, reclaimed));
                sum.line("      reclaimable from prod pods", both!(terms, reclaimable));
                sum.line("      unused", both!(terms, unused));
            }
            (MidBase::Static(cpu), MidBase::Static(memory)) => {
                let share = Compute { cpu: cpu.share, memory: memory.share };
                sum.line(
                    format!(
                        "  {} of the capacity",
                        pair(format!("{}%", cpu.percent.0), format!("{}%", memory.percent.0))
                    ),
                    share,
                );
            }
            _ => unreachable!("one setting gives both their mode"),
        }
        if both!(mid, cap) != both!(mid, capacity) {
            sum.line("  at most", both!(mid, cap));
        }
        sum.line("= mid", both!(mid, amount));
        sum
    }
}

impl AtRisk {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut sum = Sum::default();
        sum.line("  forecast peak in the next hour", self.peak);
        sum.line("+ margin for the forecast's errors", self.margin);
        sum.line("- usage now", self.usage);
        sum.line("= kept back for a rise", self.peak + self.margin - self.usage);
        sum.print("FORECAST", out)?;
        let Some(overruns) = self.overrun_percent else {
            return writeln!(out, "\nThe node has no history yet, so its margin is wide.");
        };
        let (hours, cpu, memory) = (self.history_hours, overruns.cpu, overruns.memory);
        writeln!(
            out,
            "\nThis rests on {hours:.1} hours of history. Overruns so far: CPU {cpu:.1}%, memory {memory:.1}% of the time."
        )
    }
}

impl Report for Explanation {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "Node {}", escaped(&self.headline()))?;
        if let Some((batch, load)) = self.batch.as_ref().zip(self.load.as_ref()) {
            self.batch(batch, load).print("BATCH", out)?;
        }
        self.forecast.iter().try_for_each(|forecast| forecast.print(out))?;
        if let Some((mid, load)) = self.mid.as_ref().zip(self.load.as_ref()) {
            self.mid(mid, load).print("MID", out)?;
        }
        let rows = self.stored.iter().map(|&Stored { resource, stored, decided, difference }| {
            vec![
                resource.into(),
                Mismatch::status(difference).into(),
                amount(resource, stored),
                amount(resource, decided),
            ]
        });
        table(out, &["RESOURCE", "STATUS", "STORED", "DECIDED"], 2, rows)?;
        super::taken::Taken::print(&self.taken, out)?;

        // The two ratio keys are seldom used, and their defaults say only that they are off.
        let colocation = Section::Colocation.key();
        let shown = self.settings.iter().filter(|it| it.key == colocation || it.setting.source != Source::Default);
        let rows = shown.map(|it| {
            let name =
                if it.key == colocation { it.setting.path.clone() } else { format!("{}: {}", it.key, it.setting.path) };
            vec![name, it.setting.value.to_string(), it.setting.source.to_string()]
        });
        table(out, &["SETTING", "VALUE", "FROM"], 3, rows)?;
        table(out, &["PROBLEM"], 1, self.problems.iter().map(|problem| vec![problem.clone()]))
    }
}
