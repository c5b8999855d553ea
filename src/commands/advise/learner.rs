//! Lends at a stated risk as the operator would under `overrunRiskPercent`, starting with no history.

use std::collections::BTreeMap;

use headroom_forecast::{History, Price};
use headroom_model::{Key, Timestamp, settings::Colocation};
use headroom_node_resource::formula::{Load, observation};
use headroom_risk::Fractions;

#[derive(Default)]
pub struct Learner {
    /// Each node's history, and what it lends.
    nodes: BTreeMap<Key, (History, Option<Fractions>)>,
    /// By the bits of the stated risk.
    prices: BTreeMap<u32, Price>,
}

impl Learner {
    /// The most that the node lends after this report, or `None` if `colocation` states no risk.
    pub fn limit(&mut self, name: &Key, now: Timestamp, load: &Load, colocation: &Colocation) -> Option<Fractions> {
        let mut seen = observation(load, colocation, now, None)?;
        let (history, lent) = self.nodes.entry(name.clone()).or_default();
        let price = self.prices.entry(seen.risk.to_bits()).or_default();
        seen.lent = *lent;
        let outcome = history.observe(&seen);
        *lent = Some(history.decide(&seen, price).map(|margin| margin.lent));
        if outcome.seconds > 0.0 {
            price.record(now, seen.risk, outcome);
        }
        *lent
    }
}
