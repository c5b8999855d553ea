//! The Events on a node that stops or resumes lending, or whose koordlet's clock is wrong.

use std::time::Duration;

use headroom_model::{
    Key, Timestamp,
    views::{Node, node_metric::ClockSkew},
};
use headroom_runtime::Event;

use crate::{Decision, State};

pub const COMPONENT: &str = "noderesource-controller";

pub fn stopped(name: &Key, decision: &Decision, now: Timestamp) -> Event {
    let minutes = decision.colocation.degrade_time.as_secs() / 60;
    let is_empty = decision.metric.as_ref().is_some_and(|metric| metric.empty_since.is_some());
    let mut cause = match decision.state {
        State::Disabled => "colocation is off for it".into(),
        State::NoReport | State::StaleReport if is_empty => {
            format!("koordlet has reported no usage for degradeTimeMinutes ({minutes}); check its metric collection")
        }
        State::NoReport => "its NodeMetric is missing or has no report".into(),
        State::StaleReport => format!("its NodeMetric is older than degradeTimeMinutes ({minutes})"),
        State::Lending | State::AwaitingUsage | State::Frozen => "another writer removed its lent resources".into(),
    };
    cause.extend(describe_skew(decision, now).map(|skew| format!("; {skew}")));
    Event::warning::<Node>(name, COMPONENT, "LendingStopped", format!("{name} stopped lending: {cause}"))
        .without_dedup()
}

/// `earlier` is the last state in which it did not lend, if this process saw one.
pub fn resumed(name: &Key, earlier: Option<State>) -> Event {
    let cause = match earlier {
        Some(State::Disabled | State::Frozen) => "colocation is on for it",
        Some(State::NoReport | State::StaleReport) => "its NodeMetric has a recent report",
        _ => "colocation is on for it, and its NodeMetric has a recent report",
    };
    Event::notice::<Node>(name, COMPONENT, "LendingResumed", format!("{name} now lends: {cause}"))
}

pub fn clock_skew(name: &Key, decision: &Decision, now: Timestamp) -> Option<Event> {
    let message = format!("{name}: {}", describe_skew(decision, now)?);
    Some(Event::warning::<Node>(name, COMPONENT, "ClockSkew", message))
}

/// Rounded, so that each report gives the same text and the Event is not repeated.
pub fn describe_skew(decision: &Decision, now: Timestamp) -> Option<String> {
    let about = |by: Duration| match by.as_secs() / 60 {
        ..10 => "a few minutes".into(),
        10..45 => "tens of minutes".into(),
        minutes => format!("about {} h", (minutes + 30) / 60),
    };
    Some(match decision.report()?.clock_skew(now)? {
        ClockSkew::Ahead(by) => {
            format!("koordlet's clock is {} ahead, so its reports count from when they arrive", about(by))
        }
        ClockSkew::Behind(by) => {
            format!("koordlet's clock is {} behind, so its reports look older than they are", about(by))
        }
    })
}
