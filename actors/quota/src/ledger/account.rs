//! One quota's figures, from its own pods and what its children pass up.

use std::sync::{Arc, LazyLock};

use headroom_model::{
    Resources, Text, names,
    views::quota::{Figure, Figures, Quota},
};

use super::totals::Totals;
use crate::{
    pool::sanitized,
    share::Demand,
    sums::{Sign, Sums, narrow},
};

static EMPTY: LazyLock<Resources> = LazyLock::new(Resources::default);
/// The max of the default and system quotas until koord-scheduler stores them.
static UNBOUNDED: LazyLock<Resources> =
    LazyLock::new(|| [(names::CPU, i64::MAX), (names::MEMORY, i64::MAX)].into_iter().collect());

/// The part that a quota plays in sharing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// `koordinator-root-quota`, above a whole tree.
    Root,
    /// The default or system quota: what it uses comes off the pool, and it takes no share.
    BuiltIn,
    /// It takes a share of its parent's.
    Member,
    /// It is in or below a cycle, or an ancestor is missing. Its pods are counted, but it has no share.
    Orphaned,
    /// Another quota has its name, so it has no figures at all.
    Duplicate,
}

/// What a quota adds to its parent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contribution {
    /// With the request capped at max.
    pub totals: Totals,
    pub guaranteed: Sums,
}

impl Contribution {
    pub fn apply(&mut self, sign: Sign, other: &Self) {
        self.totals.apply(sign, &other.totals);
        self.guaranteed.apply(sign, other.guaranteed.iter());
    }
}

#[derive(Debug)]
pub struct Account {
    pub name: Text,
    /// `None` for a built-in quota that is not stored.
    pub quota: Option<Arc<Quota>>,
    pub role: Role,
    pub parent: Option<usize>,
    pub depth: usize,
    /// In order of name, without the built-in quotas.
    pub children: Vec<usize>,
    /// Its own pods, in every resource, so that a new key in max needs no pass over the pods.
    pub own: Totals,
    /// The sum of its children's `contribution`.
    pub from_children: Contribution,
    pub contribution: Contribution,
    pub figures: Figures,
}

impl Account {
    /// An empty account with no parent.
    pub fn new(name: &str, quota: Option<&Arc<Quota>>, role: Role) -> Self {
        Self {
            name: name.into(),
            quota: quota.cloned(),
            role,
            parent: None,
            depth: 0,
            children: Vec::new(),
            own: Totals::default(),
            from_children: Contribution::default(),
            contribution: Contribution::default(),
            figures: Figures::default(),
        }
    }

    pub fn max(&self) -> &Resources {
        match &self.quota {
            Some(quota) => &quota.max,
            None if self.role == Role::BuiltIn => &UNBOUNDED,
            None => &EMPTY,
        }
    }

    fn min(&self) -> &Resources {
        self.quota.as_ref().map_or(&EMPTY, |quota| &quota.min)
    }

    /// No quota lends under the gate `ElasticQuotaGuaranteeUsage`.
    fn lends(&self, guarantee_usage: bool) -> bool {
        !guarantee_usage && self.quota.as_ref().is_none_or(|quota| quota.lends)
    }

    /// Works out every figure but the share, and what to pass up.
    pub fn add_up(&self, guarantee_usage: bool) -> (Figures, Contribution) {
        let mut figures = Figures::default();
        let mut totals = self.own.within(self.max());
        let mut guaranteed = Sums::default();
        if guarantee_usage {
            guaranteed = self.from_children.guaranteed.clone();
            guaranteed.apply(Sign::Plus, totals.used.iter());
            figures[Figure::Allocated] = guaranteed.to_resources();
            guaranteed.raise_to(self.min());
        }
        totals.apply(Sign::Plus, &self.from_children.totals);
        if self.role != Role::Root {
            figures[Figure::Guaranteed] = guaranteed.to_resources();
            figures[Figure::ChildRequest] = totals.request.to_resources();
            if !self.lends(guarantee_usage) {
                totals.request.raise_to(self.min());
            }
        }
        figures[Figure::Request] = totals.request.to_resources();
        figures[Figure::Used] = totals.used.to_resources();
        figures[Figure::NonPreemptibleRequest] = totals.non_preemptible_request.to_resources();
        figures[Figure::NonPreemptibleUsed] = totals.non_preemptible_used.to_resources();
        figures[Figure::Runtime] = self.figures[Figure::Runtime].clone();
        totals.request.cap_at(self.max());
        (figures, Contribution { totals, guaranteed })
    }

    /// The resources that it requests or is guaranteed.
    pub fn wanted(&self) -> impl Iterator<Item = &Text> {
        self.contribution.totals.request.iter().chain(self.contribution.guaranteed.iter()).map(|(name, _)| name)
    }

    pub fn demand(&self, resource: &str, guarantee_usage: bool) -> Demand {
        Demand {
            request: narrow(self.contribution.totals.request.get(resource)),
            min: sanitized(self.min().amount(resource)),
            max: self.max().get(resource).unwrap_or(i64::MAX).max(0),
            guaranteed: narrow(self.contribution.guaranteed.get(resource)),
            weight: self.quota.as_ref().map_or(0, |quota| quota.weight().amount(resource)).max(0),
            lends: self.lends(guarantee_usage),
        }
    }
}
