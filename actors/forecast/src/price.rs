//! Steers the nodes that share a stated risk, so that together they overrun that often.

use headroom_model::Timestamp;
use headroom_risk::{Fractions, Tally};
use serde::{Deserialize, Serialize};

use crate::history::hours_between;

/// The price at a risk of 1%, before any evidence: the share of capacity that is given up to avoid a certain overrun.
const INITIAL: f32 = 0.67;
/// The correction stays within these bounds, so that it recovers after a time in which no price had any effect.
const CORRECTIONS: (f32, f32) = (0.02, 150.0);
/// The part of the stated risk that is aimed for, since the price lags behind the usage.
const AIM: f32 = 0.92;
const STEP_HOURS: f32 = 1.0 / 6.0;
/// At a risk of 1%, a smaller group than this moves the price more slowly, since one burst says little.
const FULL_EVIDENCE_NODES: f32 = 10.0;

/// What an overrun costs, compared with capacity that is not lent. One price for many nodes spends the risk where it
/// buys most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// The factor on the initial price.
    correction: Fractions,
    /// How much evidence the correction rests on.
    hours: f32,
    /// The outcomes since the last step, and its time.
    #[serde(skip)]
    pending: Option<(Timestamp, Tally)>,
}

impl Default for Price {
    fn default() -> Self {
        Self { correction: Fractions { cpu: 1.0, memory: 1.0 }, hours: 0.0, pending: None }
    }
}

impl Price {
    /// The start for the same nodes at another risk. Without it, bursty nodes could lend more after the risk is lowered.
    pub fn for_another_risk(self) -> Self {
        Self { correction: self.correction, ..Self::default() }
    }

    /// `risk` is in percent.
    pub(crate) fn at(&self, risk: f32) -> Fractions {
        self.correction.map(|correction| correction * INITIAL / risk)
    }

    /// Takes what [`History::observe`](crate::History::observe) returned for one of the nodes.
    pub fn record(&mut self, now: Timestamp, risk: f32, outcome: Tally) {
        let step_is_over = |(since, _): &mut (Timestamp, _)| hours_between(*since, now).abs() >= STEP_HOURS;
        if let Some((since, sum)) = self.pending.take_if(step_is_over) {
            self.step(hours_between(since, now).clamp(STEP_HOURS, 2.0 * STEP_HOURS), risk, sum);
        }
        let (_, sum) = self.pending.get_or_insert((now, Tally::default()));
        sum.seconds += outcome.seconds;
        sum.overrun = sum.overrun.zip(outcome.overrun, |sum, seconds| sum + seconds);
    }

    /// The steps shrink with the evidence. A price that chased every busy day would lend less at the same risk.
    fn step(&mut self, hours: f32, risk: f32, sum: Tally) {
        let node_hours = sum.seconds as f32 / 3600.0;
        let evidence = hours / node_hours.max(hours * FULL_EVIDENCE_NODES / risk);
        let rate = (3.0 / (self.hours + 24.0)).max(0.01);
        self.correction = self.correction.zip(sum.overrun, |correction, seconds| {
            let excess = seconds as f32 / 3600.0 / (AIM * risk / 100.0) - node_hours;
            (correction * (rate * evidence * excess).exp()).clamp(CORRECTIONS.0, CORRECTIONS.1)
        });
        self.hours += evidence * node_hours;
    }

    pub(crate) fn is_plausible(&self) -> bool {
        let is_in_bounds = |(_, correction)| (CORRECTIONS.0..=CORRECTIONS.1).contains(&correction);
        self.correction.named().into_iter().all(is_in_bounds) && (0.0..f32::INFINITY).contains(&self.hours)
    }
}
