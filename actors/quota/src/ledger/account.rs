//! One quota's figures, from its own pods and what its children pass up.

use std::sync::{Arc, LazyLock};

use headroom_model::{
    Resources, Text, names,
    views::quota::{Figure, Figures, Quota},
};

use super::tally::Tally;
use crate::{
    pool::credible,
    share::Bid,
    sums::{Sign, Sums, narrow},
};

static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);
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
    /// It is in or below a cycle, or its line of parents breaks off. Its pods are counted, but it has no share.
    Adrift,
    /// Another quota has its name, so it has no figures at all.
    Duplicate,
}

/// What a quota adds to its parent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contribution {
    /// With the request capped at max.
    pub tally: Tally,
    pub guaranteed: Sums,
}

impl Contribution {
    pub fn apply(&mut self, sign: Sign, other: &Self) {
        self.tally.apply(sign, &other.tally);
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
    /// Its children, but for the built-in ones, in order of name.
    pub members: Vec<usize>,
    /// Its own pods, in every resource, so that a new key in max needs no second look at them.
    pub own: Tally,
    /// The sum of its children's `passed`.
    pub below: Contribution,
    pub passed: Contribution,
    pub figures: Figures,
}

impl Account {
    /// An empty one, that hangs nowhere.
    pub fn new(name: &str, quota: Option<&Arc<Quota>>, role: Role) -> Self {
        Self {
            name: name.into(),
            quota: quota.cloned(),
            role,
            parent: None,
            depth: 0,
            members: Vec::new(),
            own: Tally::default(),
            below: Contribution::default(),
            passed: Contribution::default(),
            figures: Figures::default(),
        }
    }

    pub fn max(&self) -> &Resources {
        match &self.quota {
            Some(quota) => &quota.max,
            None if self.role == Role::BuiltIn => &UNBOUNDED,
            None => &NOTHING,
        }
    }

    fn min(&self) -> &Resources {
        self.quota.as_ref().map_or(&NOTHING, |quota| &quota.min)
    }

    /// Where usage is guaranteed, nobody lends.
    fn lends(&self, guarantee_usage: bool) -> bool {
        !guarantee_usage && self.quota.as_ref().is_none_or(|quota| quota.lends)
    }

    /// Works out every figure but the share, and what to pass up.
    pub fn add_up(&self, guarantee_usage: bool) -> (Figures, Contribution) {
        let mut figures = Figures::default();
        let mut tally = self.own.within(self.max());
        let mut guaranteed = Sums::default();
        if guarantee_usage {
            guaranteed = self.below.guaranteed.clone();
            guaranteed.apply(Sign::Plus, tally.used.iter());
            figures[Figure::Allocated] = guaranteed.to_resources();
            guaranteed.raise_to(self.min());
        }
        tally.apply(Sign::Plus, &self.below.tally);
        if self.role != Role::Root {
            figures[Figure::Guaranteed] = guaranteed.to_resources();
            figures[Figure::ChildRequest] = tally.request.to_resources();
            if !self.lends(guarantee_usage) {
                tally.request.raise_to(self.min());
            }
        }
        figures[Figure::Request] = tally.request.to_resources();
        figures[Figure::Used] = tally.used.to_resources();
        figures[Figure::NonPreemptibleRequest] = tally.non_preemptible_request.to_resources();
        figures[Figure::NonPreemptibleUsed] = tally.non_preemptible_used.to_resources();
        figures[Figure::Runtime] = self.figures[Figure::Runtime].clone();
        tally.request.cap_at(self.max());
        (figures, Contribution { tally, guaranteed })
    }

    /// The resources of which it could be given any.
    pub fn wanted(&self) -> impl Iterator<Item = &Text> {
        self.passed.tally.request.iter().chain(self.passed.guaranteed.iter()).map(|(name, _)| name)
    }

    pub fn bid(&self, resource: &str, guarantee_usage: bool) -> Bid {
        Bid {
            request: narrow(self.passed.tally.request.get(resource)),
            min: credible(self.min().amount(resource)),
            max: self.max().get(resource).unwrap_or(i64::MAX).max(0),
            guaranteed: narrow(self.passed.guaranteed.get(resource)),
            weight: self.quota.as_ref().map_or(0, |quota| quota.weight().amount(resource)).max(0),
            lends: self.lends(guarantee_usage),
        }
    }
}
