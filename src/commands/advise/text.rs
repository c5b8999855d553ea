//! The advice as tables.

use std::io::{self, Write};

use headroom_model::escaped;
use headroom_risk::PerResource;

use super::advice::{Advice, Figures, Group};
use crate::commands::{
    Report,
    words::{Rows, count, percent, span},
};

impl Advice {
    pub fn method(&self) -> [String; 2] {
        let Self { start, split, end, risk_percent, .. } = *self;
        [
            format!(
                "Thresholds are chosen on the first {}, to overrun at most {risk_percent}% of node-time.",
                span(start, split)
            ),
            format!("The figures are from the last {}.", span(split, end)),
        ]
    }

    pub fn tables(&self) -> [Rows; 2] {
        let table = |resource, unit, pick: fn(PerResource<Figures>) -> Figures| {
            let row = |group: &Group| {
                let figures = [group.today, group.advised].into_iter().flat_map(|figures| cells(pick(figures)));
                [group.name.clone(), group.nodes.to_string()].into_iter().chain(figures).collect()
            };
            let rows = self.rules.iter().chain((self.rules.len() > 1).then_some(&self.total)).map(row);
            Rows::new(&[resource, "Nodes", "Today", unit, "Overrun", "Advised", unit, "Overrun"], rows.collect())
        };
        [table("CPU", "Cores lent", |both| both.cpu), table("Memory", "GiB lent", |both| both.memory)]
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
