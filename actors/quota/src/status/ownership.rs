//! Whether the figures are ours to write. koord-scheduler writes the same fields, and the two must never fight.

use std::{collections::BTreeMap, time::Duration};

use headroom_model::{DecodeError, Key, Kind, Timestamp, View, kind, options::QuotaStatus, wire};

pub const SCHEDULER_LEASE: &str = "koord-scheduler";
/// koord-scheduler reverts once a second. Fewer than this can be a person's edits, which are simply repaired.
pub const MOST_REVERTS: usize = 5;
const REVERT_WINDOW: Duration = Duration::from_secs(60);
pub const STAND_BACK: Duration = Duration::from_secs(600);
/// With this many quotas contested at once, the other writer is taken to be after them all.
const MOST_CONTESTED: usize = 3;

/// That koord-scheduler's Lease exists. It has no fields, so a renewal wakes nobody.
#[derive(Debug, PartialEq, Eq)]
pub struct SchedulerLease;

impl View for SchedulerLease {
    const KIND: &'static Kind = kind::LEASE;
    const NAME: &'static str = "scheduler-lease";
    type Wire = wire::Named;

    fn project(_: &Key, _: wire::Named) -> Result<Self, DecodeError> {
        Ok(Self)
    }
}

/// What the API server has said of that Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    Unknown,
    Present,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    ToldToWrite,
    NoScheduler,
    ToldToObserve,
    SchedulerPresent,
    SchedulerUnknown,
    Contested,
}

impl Stance {
    pub fn writes(self) -> bool {
        matches!(self, Self::ToldToWrite | Self::NoScheduler)
    }

    /// A metric label, and the same for people.
    pub fn reason(self) -> (&'static str, &'static str) {
        match self {
            Self::ToldToWrite => ("flag", "--quota-status is write"),
            Self::NoScheduler => ("no-scheduler", "there is no Lease koord-scheduler"),
            Self::ToldToObserve => ("flag", "--quota-status is observe"),
            Self::SchedulerPresent => ("scheduler", "the Lease koord-scheduler exists, and its holder writes them"),
            Self::SchedulerUnknown => ("lease-unknown", "the Lease koord-scheduler cannot be read"),
            Self::Contested => ("contested", "another writer keeps reverting them"),
        }
    }
}

#[derive(Debug)]
pub struct Authority {
    mode: QuotaStatus,
    /// When the figures of each quota were overwritten.
    reverts: BTreeMap<Key, Vec<Timestamp>>,
    /// Until when each quota is left to the other writer.
    contested: BTreeMap<Key, Timestamp>,
}

impl Authority {
    pub fn new(mode: QuotaStatus) -> Self {
        Self { mode, reverts: BTreeMap::new(), contested: BTreeMap::new() }
    }

    pub fn stance(&self, lease: Lease) -> Stance {
        match (self.mode, lease) {
            (QuotaStatus::Write, _) => Stance::ToldToWrite,
            (QuotaStatus::Observe, _) => Stance::ToldToObserve,
            (QuotaStatus::Auto, Lease::Present) => Stance::SchedulerPresent,
            (QuotaStatus::Auto, Lease::Unknown) => Stance::SchedulerUnknown,
            (QuotaStatus::Auto, Lease::Absent) if self.contested.len() >= MOST_CONTESTED => Stance::Contested,
            (QuotaStatus::Auto, Lease::Absent) => Stance::NoScheduler,
        }
    }

    /// Notes that a quota which held our figures holds others now. Returns whether that makes us stand back from it.
    pub fn reverted(&mut self, quota: &Key, now: Timestamp) -> bool {
        if self.mode != QuotaStatus::Auto || self.contested.contains_key(quota) {
            return false;
        }
        let times = self.reverts.entry(quota.clone()).or_default();
        times.retain(|time| after(*time, REVERT_WINDOW) > now);
        times.push(now);
        let stands_back = times.len() >= MOST_REVERTS;
        if stands_back {
            self.contested.insert(quota.clone(), after(now, STAND_BACK));
        }
        stands_back
    }

    /// For a quota that is gone.
    pub fn forget_reverts(&mut self, quota: &Key) {
        self.reverts.remove(quota);
    }

    pub fn contested_until(&self, quota: &Key) -> Option<Timestamp> {
        self.contested.get(quota).copied()
    }

    /// Takes back the quotas whose time is up.
    pub fn resume(&mut self, now: Timestamp) {
        self.contested.retain(|_, until| *until > now);
    }
}

pub fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn revert(authority: &mut Authority, quota: &str, every: i64) -> Vec<bool> {
        (0..MOST_REVERTS as i64).map(|cx| authority.reverted(&quota.into(), at(cx * every))).collect()
    }

    #[test]
    fn auto_writes_only_once_the_lease_is_known_to_be_absent() {
        let writes = |mode| {
            [Lease::Unknown, Lease::Present, Lease::Absent].map(|lease| Authority::new(mode).stance(lease).writes())
        };
        assert_eq!(writes(QuotaStatus::Auto), [false, false, true]);
        assert_eq!((writes(QuotaStatus::Write), writes(QuotaStatus::Observe)), ([true; 3], [false; 3]));
    }

    #[test]
    fn quick_reverts_cost_one_quota_and_three_such_quotas_cost_all_for_a_while() {
        let mut authority = Authority::new(QuotaStatus::Auto);
        assert_eq!(revert(&mut authority, "a", 1), [false, false, false, false, true]);
        assert!(authority.stance(Lease::Absent).writes());
        for quota in ["b", "c"] {
            revert(&mut authority, quota, 1);
        }
        assert_eq!(authority.stance(Lease::Absent), Stance::Contested);
        authority.resume(at(4) + STAND_BACK);
        assert_eq!(
            (authority.stance(Lease::Absent), authority.contested_until(&"a".into())),
            (Stance::NoScheduler, None)
        );
    }

    #[test]
    fn occasional_reverts_and_forced_writing_never_stand_back() {
        assert!(!revert(&mut Authority::new(QuotaStatus::Auto), "a", 20).contains(&true));
        assert!(!revert(&mut Authority::new(QuotaStatus::Write), "a", 1).contains(&true));
    }
}
