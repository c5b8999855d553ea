//! Defines an overrun, and measures what lending gains and risks. It does no I/O.
//!
//! A node's *line* is the usage at which koordlet throttles or evicts batch pods. The node *overruns* at a moment if the
//! batch amount that it lends, plus the peak usage above batch priority in the next hour, passes that line. Only the part
//! of the amount that fits under the line at that moment counts as lent, because koordlet would not let pods use more.
//!
//! Give a [`Tracker`] each of a node's reports as a [`Reading`]. An hour later it returns the [`Verdict`] on each, and a
//! [`Tally`] adds those up. [`Usage`] and [`Requested`] are the amounts by which the gain is measured.

mod gain;
mod lookahead;
mod overrun;
mod per_resource;
#[cfg(test)]
mod tests;
mod tracker;

pub use self::{
    gain::{Requested, Usage},
    lookahead::{HORIZON, Lookahead, MAX_GAP, MIN_SPACING, Moment},
    overrun::{Level, Reading, batch_lent, in_real_cores, line},
    per_resource::{Fractions, PerResource},
    tracker::{Tally, Tracker, Verdict},
};
