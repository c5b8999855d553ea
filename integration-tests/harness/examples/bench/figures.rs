//! Measured figures, their targets, and the table that compares them.

use std::path::Path;
use std::{fs, io};

use comfy_table::{Table, presets};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    /// At most the peer's figure divided by this.
    Fraction(f64),
    AtMost(f64),
    Unset,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: String,
    pub target: Target,
    /// The measurement was cut off, so the true value is higher.
    #[serde(default)]
    pub is_lower_bound: bool,
}

/// One stack's figures, in the order in which they are printed.
#[derive(Default, Serialize, Deserialize)]
pub struct Results(pub Vec<Figure>);

impl Results {
    pub fn add(&mut self, phase: &str, what: &str, value: f64, unit: &str, target: Target) {
        self.push(Figure::new(phase, what, value, unit, target));
    }

    pub fn push(&mut self, figure: Figure) {
        eprintln!("  {}: {}", figure.name, figure.text());
        self.0.push(figure);
    }

    fn find(&self, name: &str) -> Option<&Figure> {
        self.0.iter().find(|figure| figure.name == name)
    }

    pub fn updated(mut self, newer: &Self) -> Self {
        self.0.retain(|figure| newer.find(&figure.name).is_none());
        self.0.extend(newer.0.iter().cloned());
        self
    }

    /// Each figure once, with the mean of its values.
    pub fn means(&self) -> Self {
        let mut means = Self::default();
        for figure in &self.0 {
            if means.find(&figure.name).is_none() {
                let values = Vec::from_iter(self.0.iter().filter(|it| it.name == figure.name).map(|it| it.value));
                means.0.push(Figure { value: values.iter().sum::<f64>() / values.len() as f64, ..figure.clone() });
            }
        }
        means
    }

    pub fn load(file: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(file)?)?)
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        fs::write(file, serde_json::to_vec_pretty(self)?)
    }
}

impl Figure {
    pub fn new(phase: &str, what: &str, value: f64, unit: &str, target: Target) -> Self {
        Self { name: format!("{phase}: {what}"), value, unit: unit.to_owned(), target, is_lower_bound: false }
    }

    fn text(&self) -> String {
        let prefix = if self.is_lower_bound { "at least " } else { "" };
        format!("{prefix}{} {}", number(self.value), self.unit).trim_end().to_owned()
    }

    /// `None` if there is nothing to judge by, or if the verdict rests on a figure that was cut off.
    fn is_met(&self, peers: Option<&Self>) -> Option<bool> {
        let is_met = match self.target {
            Target::Fraction(divisor) => self.value * divisor <= peers?.value,
            Target::AtMost(most) => self.value <= most,
            Target::Unset => return None,
        };
        let could_turn = if is_met { Some(self) } else { peers };
        could_turn.is_none_or(|figure| !figure.is_lower_bound).then_some(is_met)
    }

    fn ratio(&self, peers: &Self) -> String {
        let bound = match (self.is_lower_bound, peers.is_lower_bound) {
            _ if self.value <= 0.0 || peers.value <= 0.0 => return String::new(),
            (true, true) => return String::new(),
            (true, false) => "at least ",
            (false, true) => "at most ",
            (false, false) => "",
        };
        if self.value < peers.value {
            format!("{bound}1/{:.1}", peers.value / self.value)
        } else {
            format!("{bound}{:.1}x", self.value / peers.value)
        }
    }
}

impl Target {
    fn text(self) -> String {
        match self {
            Self::Fraction(1.0) => "no worse".to_owned(),
            Self::Fraction(divisor) => format!("1/{divisor}"),
            Self::AtMost(most) => format!("at most {most}"),
            Self::Unset => String::new(),
        }
    }
}

/// Three significant digits, or all of a whole number.
fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize };
    format!("{value:.decimals$}")
}

/// `stock` is kube-scheduler alone, and has a column only if it has figures.
pub fn table(headroom: &Results, peer: &Results, stock: &Results) -> Table {
    let (mut table, has_stock) = (Table::new(), !stock.0.is_empty());
    let header = ["Figure", "Headroom", "Peer", "Ratio", "Target", "Met"];
    let header = header.into_iter().chain(has_stock.then_some("kube-scheduler alone"));
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    let text = |figure: Option<&Figure>| figure.map(Figure::text).unwrap_or_default();
    for row in if headroom.0.is_empty() { &peer.0 } else { &headroom.0 } {
        let (ours, peers) = (headroom.find(&row.name), peer.find(&row.name));
        let met = ours.and_then(|ours| ours.is_met(peers));
        let cells = [
            row.name.clone(),
            text(ours),
            text(peers),
            ours.zip(peers).map(|(ours, peers)| ours.ratio(peers)).unwrap_or_default(),
            row.target.text(),
            met.map_or("", |met| if met { "yes" } else { "NO" }).to_owned(),
        ];
        table.add_row(cells.into_iter().chain(has_stock.then(|| text(stock.find(&row.name)))));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenth(value: f64) -> Figure {
        Figure::new("phase", "wait", value, "ms", Target::Fraction(10.0))
    }

    #[test]
    fn a_ratio_target_is_judged_only_beside_a_peer() {
        assert_eq!(tenth(1.0).is_met(Some(&tenth(10.0))), Some(true));
        assert_eq!(tenth(1.1).is_met(Some(&tenth(10.0))), Some(false));
        assert_eq!(tenth(1.0).is_met(None), None);
        assert_eq!(Figure { target: Target::AtMost(20.0), ..tenth(21.0) }.is_met(None), Some(false));
    }

    #[test]
    fn a_figure_that_was_cut_off_is_shown_and_judged_as_a_bound() {
        let cut_off = |value| Figure { is_lower_bound: true, ..tenth(value) };
        assert_eq!([cut_off(10.0).text(), tenth(1.0).ratio(&cut_off(10.0))], ["at least 10 ms", "at most 1/10.0"]);
        assert_eq!([1.0, 2.0].map(|ours| tenth(ours).is_met(Some(&cut_off(10.0)))), [Some(true), None]);
        assert_eq!([1.0, 2.0].map(|ours| cut_off(ours).is_met(Some(&tenth(10.0)))), [None, Some(false)]);
    }
}
