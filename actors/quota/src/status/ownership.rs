//! Whether the figures are ours to write. koord-scheduler writes the same fields, and the two must never fight.

use std::{collections::BTreeMap, time::Duration};

use headroom_model::{DecodeError, Key, Kind, Timestamp, View, kind, options::QuotaStatus, wire};

pub const SCHEDULER_LEASE: &str = "koord-scheduler";
/// koord-scheduler reverts once a second. Fewer than this can be a person's edits, which are simply repaired.
pub const MAX_REVERTS: usize = 5;
const REVERT_WINDOW: Duration = Duration::from_secs(60);
pub const CONTESTED_FOR: Duration = Duration::from_secs(600);
/// With this many quotas contested at once, the other writer is assumed to write every quota.
const MAX_CONTESTED: usize = 3;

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

/// Whether that Lease exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    Unknown,
    Present,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    ForcedWrite,
    NoScheduler,
    ForcedObserve,
    SchedulerPresent,
    SchedulerUnknown,
    Contested,
}

impl WriteMode {
    pub fn writes(self) -> bool {
        matches!(self, Self::ForcedWrite | Self::NoScheduler)
    }

    /// The metric label, and the text for the log.
    pub fn reason(self) -> (&'static str, &'static str) {
        match self {
            Self::ForcedWrite => ("flag", "--quota-status is write"),
            Self::NoScheduler => ("no-scheduler", "there is no Lease koord-scheduler"),
            Self::ForcedObserve => ("flag", "--quota-status is observe"),
            Self::SchedulerPresent => {
                ("scheduler", "the Lease koord-scheduler exists, and its holder writes the status")
            }
            Self::SchedulerUnknown => ("lease-unknown", "the Lease koord-scheduler cannot be read"),
            Self::Contested => ("contested", "another writer keeps reverting it"),
        }
    }
}

#[derive(Debug)]
pub struct Ownership {
    mode: QuotaStatus,
    /// When the figures of each quota were overwritten.
    reverts: BTreeMap<Key, Vec<Timestamp>>,
    /// Until when each quota is left to the other writer.
    contested: BTreeMap<Key, Timestamp>,
}

impl Ownership {
    pub fn new(mode: QuotaStatus) -> Self {
        Self { mode, reverts: BTreeMap::new(), contested: BTreeMap::new() }
    }

    pub fn write_mode(&self, lease: Lease) -> WriteMode {
        match (self.mode, lease) {
            (QuotaStatus::Write, _) => WriteMode::ForcedWrite,
            (QuotaStatus::Observe, _) => WriteMode::ForcedObserve,
            (QuotaStatus::Auto, Lease::Present) => WriteMode::SchedulerPresent,
            (QuotaStatus::Auto, Lease::Unknown) => WriteMode::SchedulerUnknown,
            (QuotaStatus::Auto, Lease::Absent) if self.contested.len() >= MAX_CONTESTED => WriteMode::Contested,
            (QuotaStatus::Auto, Lease::Absent) => WriteMode::NoScheduler,
        }
    }

    /// Records that another writer has overwritten a quota's figures. Returns whether the quota is now contested.
    pub fn reverted(&mut self, quota: &Key, now: Timestamp) -> bool {
        if self.mode != QuotaStatus::Auto || self.contested.contains_key(quota) {
            return false;
        }
        let times = self.reverts.entry(quota.clone()).or_default();
        times.retain(|time| *time + REVERT_WINDOW > now);
        times.push(now);
        let is_contested = times.len() >= MAX_REVERTS;
        if is_contested {
            self.contested.insert(quota.clone(), now + CONTESTED_FOR);
        }
        is_contested
    }

    /// For a quota that is gone.
    pub fn forget_reverts(&mut self, quota: &Key) {
        self.reverts.remove(quota);
    }

    pub fn contested_until(&self, quota: &Key) -> Option<Timestamp> {
        self.contested.get(quota).copied()
    }

    /// Resumes writing the quotas that have been contested for [`CONTESTED_FOR`].
    pub fn resume(&mut self, now: Timestamp) {
        self.contested.retain(|_, until| *until > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn revert(ownership: &mut Ownership, quota: &str, every: i64) -> Vec<bool> {
        (0..MAX_REVERTS as i64).map(|cx| ownership.reverted(&quota.into(), at(cx * every))).collect()
    }

    #[test]
    fn auto_writes_only_once_the_lease_is_known_to_be_absent() {
        let writes = |mode| {
            [Lease::Unknown, Lease::Present, Lease::Absent].map(|lease| Ownership::new(mode).write_mode(lease).writes())
        };
        assert_eq!(writes(QuotaStatus::Auto), [false, false, true]);
        assert_eq!((writes(QuotaStatus::Write), writes(QuotaStatus::Observe)), ([true; 3], [false; 3]));
    }

    #[test]
    fn quick_reverts_cost_one_quota_and_three_such_quotas_cost_all_for_a_while() {
        let mut ownership = Ownership::new(QuotaStatus::Auto);
        assert_eq!(revert(&mut ownership, "a", 1), [false, false, false, false, true]);
        assert!(ownership.write_mode(Lease::Absent).writes());
        for quota in ["b", "c"] {
            revert(&mut ownership, quota, 1);
        }
        assert_eq!(ownership.write_mode(Lease::Absent), WriteMode::Contested);
        ownership.resume(at(4) + CONTESTED_FOR);
        assert_eq!(
            (ownership.write_mode(Lease::Absent), ownership.contested_until(&"a".into())),
            (WriteMode::NoScheduler, None)
        );
    }

    #[test]
    fn occasional_reverts_and_forced_writing_never_stand_back() {
        assert!(!revert(&mut Ownership::new(QuotaStatus::Auto), "a", 20).contains(&true));
        assert!(!revert(&mut Ownership::new(QuotaStatus::Write), "a", 1).contains(&true));
    }
}
