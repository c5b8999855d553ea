//! All that is known of one quota's share, and of the whole tree.

use std::{collections::BTreeMap, iter};

use headroom_model::{
    Resources, Text,
    views::quota::{Figure, Quota},
};
use headroom_quota::{
    Ledger,
    ledger::{QuotaReport, Role, ShareTerms},
};
use serde::Serialize;

/// Integer millicores, bytes or units, by resource.
pub type Amounts = BTreeMap<Text, i64>;

pub fn amounts(resources: &Resources) -> Amounts {
    resources.iter().map(|(name, amount)| (name.clone(), amount)).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: Text,
    /// `None` for a built-in quota that is not stored.
    pub namespace: Option<String>,
    pub parent: Option<Text>,
    pub depth: usize,
    pub role: Role,
    pub min: Amounts,
    pub max: Amounts,
    pub weight: Amounts,
    pub request: Amounts,
    pub used: Amounts,
    pub share: Amounts,
    pub stored_share: Amounts,
    pub problems: Vec<String>,
}

impl Summary {
    fn new(report: QuotaReport) -> Self {
        let stored =
            |part: fn(&Quota) -> &Resources| report.quota.map(|quota| amounts(part(quota))).unwrap_or_default();
        Self {
            name: report.name.clone(),
            namespace: report.quota.and_then(|quota| quota.key.namespace()).map(String::from),
            parent: report.parent().map(|parent| parent.name.clone()),
            depth: report.depth,
            role: report.role,
            min: stored(|quota| &quota.min),
            max: stored(|quota| &quota.max),
            weight: stored(Quota::weight),
            request: amounts(&report.figures[Figure::Request]),
            used: amounts(&report.figures[Figure::Used]),
            share: amounts(&report.figures[Figure::Runtime]),
            stored_share: stored(|quota| &quota.stored[Figure::Runtime]),
            problems: report.faults().iter().map(ToString::to_string).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Tree {
    /// Depth first.
    pub quotas: Vec<Summary>,
}

impl Tree {
    pub fn new(ledger: &Ledger) -> Self {
        Self { quotas: ledger.reports().filter(|report| report.quota.is_some()).map(Summary::new).collect() }
    }
}

#[derive(Serialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub quota: Summary,
    /// From the root down to the quota itself.
    pub path: Vec<Text>,
    pub pool: Option<Pool>,
    pub terms: Vec<ShareTerms>,
    #[serde(flatten)]
    pub pods: super::quota_pods::Pods,
}

/// What the quota's tree shares out.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub offered: Amounts,
    pub built_in_use: Amounts,
    pub other_trees: Amounts,
    pub total: Amounts,
}

impl Explanation {
    pub fn new(report: QuotaReport, pods: super::quota_pods::Pods) -> Self {
        let mut path: Vec<_> = iter::successors(Some(report), QuotaReport::parent).map(|it| it.name.clone()).collect();
        path.reverse();
        let pool = report.pool().map(|pool| Pool {
            offered: amounts(&pool.offered),
            built_in_use: amounts(&pool.built_in_use),
            other_trees: amounts(&pool.other_trees),
            total: amounts(&pool.total()),
        });
        Self { quota: Summary::new(report), path, pool, terms: report.share_terms(), pods }
    }
}
