//! The advice as tables.

use std::io::{self, Write};

use headroom_model::escaped;
use headroom_risk::PerResource;

use super::{
    advice::Advice,
    figures::{Figures, Group},
};
use crate::commands::{
    Report,
    words::{Rows, count, percent, span},
};

impl Advice {
    pub fn method(&self) -> [String; 3] {
        let Self { start, split, end, risk_percent, .. } = *self;
        let remark = if self.learns { "the ConfigMap sets it" } else { "--learned gives its ConfigMap" };
        [
            format!(
                "Thresholds are chosen on the first {}, to overrun at most {risk_percent}% of node-time.",
                span(start, split)
            ),
            format!("The figures are from the last {}.", span(split, end)),
            format!("Learned is overrunRiskPercent: {risk_percent}, a margin for each node; {remark}."),
        ]
    }

    pub fn tables(&self) -> [Rows; 2] {
        let table = |resource, pick: fn(PerResource<Figures>) -> Figures| {
            let row = |group: &Group| {
                let figures = [group.today, group.advised].into_iter().flat_map(|figures| cells(pick(figures)));
                let learned = cells(pick(group.learned)).into_iter().skip(1);
                [group.name.clone(), group.nodes.to_string()].into_iter().chain(figures).chain(learned).collect()
            };
            let rows = self.rules.iter().chain((self.rules.len() > 1).then_some(&self.total)).map(row);
            let header = [
                resource,
                "Nodes",
                "Today",
                "Lent",
                "Overrun",
                "Advised",
                "Lent",
                "Overrun",
                "Learned: lent",
                "Overrun",
            ];
            Rows::new(&header, rows.collect())
        };
        [table("CPU, cores", |both| both.cpu), table("Memory, GiB", |both| both.memory)]
    }
}

fn cells(figures: Figures) -> [String; 3] {
    let threshold = match figures.thresholds {
        None => "off".into(),
        Some((lowest, highest)) if lowest == highest => format!("{lowest}%"),
        Some((lowest, highest)) => format!("{lowest}-{highest}%"),
    };
    [threshold, format!("{:.1}", figures.lent), percent(figures.overrun_percent)]
}

impl Report for Advice {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let (input, nodes) = (escaped(&self.input), count(self.total.nodes as u64, "node"));
        writeln!(out, "Read {input}: {nodes}, from {:.0} to {:.0}.", self.start, self.end)?;
        writeln!(out, "{}", self.method().join("\n"))?;
        self.tables().into_iter().try_for_each(|rows| rows.print(out))?;
        writeln!(out)?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", escaped(warning)))?;
        write!(out, "---\n{}", self.config_map)
    }
}
