//! Which reports can wait a moment, to be decided together.

use std::sync::Arc;

use headroom_model::{Compute, views::NodeMetric};
use headroom_runtime::Update;

/// Whether the usage that batch work must leave room for is within a tenth of the last report's.
pub fn is_routine(update: &Update<NodeMetric>) -> bool {
    let near = |old: i64, new| old.abs_diff(new) <= old.unsigned_abs() / 10;
    let usages = above_batch(&update.old).zip(above_batch(&update.new));
    usages.is_some_and(|(old, new)| near(old.cpu.0, new.cpu.0) && near(old.memory.0, new.memory.0))
}

fn above_batch(metric: &Option<Arc<NodeMetric>>) -> Option<Compute> {
    let report = metric.as_ref()?.report.as_ref()?;
    let usages = report.pods.iter().map(|(_, usage)| usage).chain(&report.host_applications);
    Some(report.system_usage + usages.filter(|usage| usage.is_above_batch()).map(|usage| usage.used).sum())
}

#[cfg(test)]
mod tests {
    use headroom_model::{Encoding, decode};
    use serde_json::json;

    use super::*;

    fn report([system, prod, batch]: [u32; 3]) -> Option<Arc<NodeMetric>> {
        let using = |cpu| json!({"resources": {"cpu": cpu, "memory": 1}});
        let pod = |class, cpu| json!({"name": class, "priority": class, "podUsage": using(cpu)});
        let metric = json!({"status": {
            "updateTime": "2027-01-01T00:00:00Z",
            "nodeMetric": {"nodeUsage": using(system + prod + batch), "systemUsage": using(system)},
            "podsMetric": [pod("koord-prod", prod), pod("koord-batch", batch)],
        }});
        Some(Arc::new(decode(Encoding::Json, metric.to_string().as_bytes()).unwrap().1))
    }

    #[test]
    fn a_surge_is_not_routine_even_where_batch_work_gave_way_to_it() {
        let after_usual = |new| is_routine(&Update { key: "n".into(), old: report([10, 30, 50]), new });
        assert_eq!([[10, 34, 50], [10, 30, 0]].map(report).map(after_usual), [true; 2]);
        assert_eq!([[10, 35, 45], [15, 30, 45], [10, 25, 50]].map(report).map(after_usual), [false; 3]);
        assert!(!after_usual(None));
    }
}
