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
}

/// One manager's figures, in the order in which they are printed.
#[derive(Default, Serialize, Deserialize)]
pub struct Results(pub Vec<Figure>);

impl Results {
    pub fn add(&mut self, phase: &str, what: &str, value: f64, unit: &str, target: Target) {
        let figure = Figure { name: format!("{phase}: {what}"), value, unit: unit.to_owned(), target };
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

    pub fn load(file: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(file)?)?)
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        fs::write(file, serde_json::to_vec_pretty(self)?)
    }
}

impl Figure {
    fn text(&self) -> String {
        format!("{} {}", number(self.value), self.unit).trim_end().to_owned()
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

    /// `None` if there is nothing to judge by.
    fn is_met(self, ours: f64, peers: Option<f64>) -> Option<bool> {
        match self {
            Self::Fraction(divisor) => Some(ours * divisor <= peers?),
            Self::AtMost(most) => Some(ours <= most),
            Self::Unset => None,
        }
    }
}

/// Three significant digits, or all of a whole number.
fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize };
    format!("{value:.decimals$}")
}

fn ratio(ours: f64, peers: f64) -> String {
    if ours <= 0.0 || peers <= 0.0 {
        String::new()
    } else if ours < peers {
        format!("1/{:.1}", peers / ours)
    } else {
        format!("{:.1}x", ours / peers)
    }
}

pub fn table(headroom: &Results, peer: &Results) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(["Figure", "Headroom", "Peer", "Ratio", "Target", "Met"]);
    for row in if headroom.0.is_empty() { &peer.0 } else { &headroom.0 } {
        let (ours, peers) = (headroom.find(&row.name), peer.find(&row.name));
        let met = ours.and_then(|ours| row.target.is_met(ours.value, peers.map(|peers| peers.value)));
        table.add_row([
            row.name.clone(),
            ours.map(Figure::text).unwrap_or_default(),
            peers.map(Figure::text).unwrap_or_default(),
            ours.zip(peers).map(|(ours, peers)| ratio(ours.value, peers.value)).unwrap_or_default(),
            row.target.text(),
            met.map_or("", |met| if met { "yes" } else { "NO" }).to_owned(),
        ]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_target_is_judged_only_beside_a_peer() {
        assert_eq!(Target::Fraction(10.0).is_met(1.0, Some(10.0)), Some(true));
        assert_eq!(Target::Fraction(10.0).is_met(1.1, Some(10.0)), Some(false));
        assert_eq!(Target::Fraction(10.0).is_met(1.0, None), None);
        assert_eq!(Target::AtMost(20.0).is_met(21.0, None), Some(false));
    }
}
