//! What the fleet's operators wrote: settings, namespaces, quotas and profiles.

use headroom_harness::NAMESPACE;
use headroom_harness::objects::{self, With, amounts};
use headroom_model::kind;
use headroom_model::views::quota::{IS_PARENT_LABEL, PARENT_LABEL, ROOT};
use serde_json::{Value, json};

use super::Fleet;
use super::node::RACKS;

/// While this exists, koord-scheduler is the one to write quota status, as in a cluster where only the manager is swapped.
pub const SCHEDULER_LEASE: &str = "Lease/koordinator-system/koord-scheduler";
const ORGANISATIONS: usize = 5;
/// Sixty days, so that the reports in a store stay fresh for as long as it is reused.
const DEGRADE_MINUTES: u32 = 60 * 24 * 60;

/// The SLO ConfigMap. A change of `reclaim_percent` changes every node and every NodeSLO.
pub fn settings(reclaim_percent: usize, rule_per_rack: bool) -> Value {
    let (label, values): (_, Vec<String>) = if rule_per_rack {
        ("rack", (0..RACKS).map(|rack| format!("r{rack}")).collect())
    } else {
        ("pool", vec!["compute".to_owned(), "memory".to_owned()])
    };
    let rules = |field: &str| -> Value {
        let rule = |(index, value): (usize, &String)| json!({"name": value, "nodeSelector": {"matchLabels": {label: value}}, field: reclaim_percent + index % 3});
        values.iter().enumerate().map(rule).collect()
    };
    objects::slo_config(json!({
        "colocation-config": {
            "enable": true, "degradeTimeMinutes": DEGRADE_MINUTES, "cpuReclaimThresholdPercent": reclaim_percent,
            "nodeConfigs": rules("cpuReclaimThresholdPercent"),
        },
        "resource-threshold-config": {
            "clusterStrategy": {"enable": true, "cpuSuppressThresholdPercent": reclaim_percent},
            "nodeStrategies": rules("cpuSuppressThresholdPercent"),
        },
        "resource-qos-config": {"clusterStrategy": {"beClass": {"cpuQOS": {"enable": true, "groupIdentity": -1}}}},
        "cpu-burst-config": {"clusterStrategy": {"policy": "auto"}},
    }))
}

pub fn quota(namespace: &str, name: &str, parent: &str, is_parent: bool, min_cores: usize) -> Value {
    let cores = |cores: usize| amounts(&cores.to_string(), &format!("{}Gi", cores * 4));
    objects::quota(namespace, name, cores(min_cores), cores(min_cores * 4))
        .label(PARENT_LABEL, parent)
        .label(IS_PARENT_LABEL, &is_parent.to_string())
}

/// A profile that makes batch pods of those with this `tier` label.
pub fn profile(tier: &str) -> Value {
    objects::object(kind::COLOCATION_PROFILE, "", &format!("tier-{tier}")).with(json!({"spec": {
        "namespaceSelector": {"matchLabels": {"colocation": "on"}}, "selector": {"matchLabels": {"tier": tier}},
        "qosClass": "BE", "priorityClassName": "koord-batch", "koordinatorPriority": 1000,
        "schedulerName": "koord-scheduler", "labels": {"colocated": "true"},
    }}))
}

impl Fleet {
    /// Everything but nodes and pods, in an order in which it can be created.
    pub fn policies(&self) -> Vec<Value> {
        let classes = [("koord-prod", 9000), ("koord-mid", 7000), ("koord-batch", 5000)];
        let mut all = classes.map(|(name, value)| objects::priority_class(name, value)).to_vec();
        all.push(settings(60, false));
        all.push(objects::object(kind::LEASE, NAMESPACE, "koord-scheduler"));
        all.extend(["batch", "spark", "training"].map(profile));
        let share = 500 * self.teams().div_ceil(ORGANISATIONS);
        all.extend((0..ORGANISATIONS).map(|n| quota(NAMESPACE, &format!("org-{n}"), ROOT, true, share)));
        for team in 0..self.teams() {
            let name = format!("team-{team}");
            all.push(objects::namespace(&name).label("colocation", "on"));
            all.push(quota(&name, &name, &format!("org-{}", team % ORGANISATIONS), false, 500));
        }
        all
    }
}
