//! Compares what a node lent at each report with the hour that followed.

use std::{ops::AddAssign, time::Duration};

use headroom_model::{Compute, Timestamp};

use crate::{Fractions, Level, Lookahead, Moment, PerResource, Reading};

/// An amount is cut if it falls below this part of itself within the hour.
const CUT_BELOW: f32 = 0.9;

/// What came of the amounts that a node lent from one report to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub time: Timestamp,
    pub seconds: f64,
    /// The part of the amount that fitted under the line.
    pub usable: Fractions,
    pub overrun: PerResource<bool>,
    /// Whether the usable amount fell by over a tenth within the hour.
    pub cut: PerResource<bool>,
}

#[derive(Clone, Copy, Debug)]
struct Loan {
    level: Level,
    usable: f32,
    /// The least usable amount since.
    lowest: f32,
}

/// Follows one node. It takes 56 bytes for each moment of the last hour: under 1 kB at a spacing of five minutes.
#[derive(Clone, Debug)]
pub struct Tracker {
    moments: Lookahead<PerResource<Loan>>,
    /// The last report, and whether it started a moment.
    latest: Option<(Reading, bool)>,
}

impl Tracker {
    /// See [`Lookahead::new`] for `spacing`.
    pub fn new(spacing: Duration) -> Self {
        Self { moments: Lookahead::new(spacing), latest: None }
    }

    /// Takes a report that arrived at `time`. `held` is the node's [`batch_lent`](crate::batch_lent) just before then,
    /// which is what the previous report led to. A moment with a gap in its next hour gets no verdict.
    pub fn report(&mut self, time: Timestamp, reading: Reading, held: Compute, mut done: impl FnMut(Verdict)) {
        self.close(held);
        let loans = reading.levels.map(|level| Loan { level, usable: 0.0, lowest: f32::INFINITY });
        let starts = self.moments.push(time, reading.usage(), loans, |moment| verdict(&moment, &mut done));
        self.latest = Some((reading, starts));
    }

    /// The node has gone, or the input has ended.
    pub fn finish(&mut self, held: Compute, mut done: impl FnMut(Verdict)) {
        self.close(held);
        self.moments.finish(|moment| verdict(&moment, &mut done));
    }

    fn close(&mut self, held: Compute) {
        let Some((reading, started_moment)) = self.latest.take() else { return };
        let usable = reading.levels.zip(Fractions::of(held, reading.capacity), Level::usable);
        if let Some(loans) = self.moments.pending_mut().next_back().filter(|_| started_moment) {
            loans.as_mut().zip(usable, |loan, usable| loan.usable = usable);
        }
        for loans in self.moments.pending_mut() {
            loans.as_mut().zip(usable, |loan, usable| loan.lowest = loan.lowest.min(usable));
        }
    }
}

fn verdict(moment: &Moment<PerResource<Loan>>, done: &mut impl FnMut(Verdict)) {
    let (Some(peak), loans) = (moment.peak(), moment.value) else { return };
    done(Verdict {
        time: moment.time(),
        seconds: moment.seconds.into(),
        usable: loans.map(|loan| loan.usable),
        overrun: loans.zip(peak, |loan, peak| loan.level.overruns(loan.usable, peak)),
        cut: loans.map(|loan| loan.lowest < CUT_BELOW * loan.usable),
    });
}

/// Sums of verdicts, in node-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// All the time that has a verdict, whether or not the node lent.
    pub seconds: f64,
    pub overrun: PerResource<f64>,
    pub cut: PerResource<f64>,
    /// Weighted by the usable share of capacity.
    pub usable: PerResource<f64>,
}

impl Tally {
    /// One of the sums, as a percentage of all the time; `None` if there is no verdict yet.
    pub fn percent(&self, sum: PerResource<f64>) -> Option<PerResource<f64>> {
        (self.seconds > 0.0).then(|| sum.map(|sum| 100.0 * sum / self.seconds))
    }
}

impl AddAssign<Verdict> for Tally {
    fn add_assign(&mut self, Verdict { seconds, usable, overrun, cut, .. }: Verdict) {
        let add_if = |sum, holds| if holds { sum + seconds } else { sum };
        self.seconds += seconds;
        self.overrun = self.overrun.zip(overrun, add_if);
        self.cut = self.cut.zip(cut, add_if);
        self.usable = self.usable.zip(usable, |sum, share| f64::from(share).mul_add(seconds, sum));
    }
}
