//! Lifted pods that stay without a node.

use headroom_model::{
    Resources, Timestamp,
    views::{Pod, quota::Quota},
};
use headroom_runtime::{Event, ReconcileContext};

use crate::{COMPONENT, Queues};

/// This long after it is overdue, a pod with no node stops being charged, whatever the cause and however many there are.
/// A full cluster then lets two max's worth through in a day, and no quota stays idle for ever.
const GIVE_UP_AFTER: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

pub(crate) fn lifted_at(pod: &Pod) -> Timestamp {
    pod.unbound.as_ref().and_then(|unbound| unbound.lifted).unwrap_or(pod.created_at())
}

/// Adds `asked` to `total`, and returns whether that is still within `limit` in the resources that are asked for.
fn add_within(total: &mut Resources, asked: &Resources, limit: &Resources) -> bool {
    total.add(asked);
    limit.iter().all(|(name, limit)| asked.amount(name) == 0 || total.amount(name) <= limit)
}

impl Queues {
    /// When a lifted pod has had `--quota-unplaced-after` to find a node.
    pub(crate) fn overdue_at(&self, pod: &Pod) -> Option<Timestamp> {
        self.options.unplaced_after.filter(|_| !pod.has_quota_gate()).map(|after| lifted_at(pod) + after)
    }

    /// When a lifted pod that the scheduler has found no node for stops being charged. One that no scheduler has tried
    /// stays charged: its scheduler may only be down, and would then place it on top of those lifted in its stead.
    pub(crate) fn uncharged_at(&self, pod: &Pod) -> Option<Timestamp> {
        self.overdue_at(pod).filter(|_| pod.unbound.as_ref().is_some_and(|unbound| unbound.is_unschedulable))
    }

    pub(crate) fn given_up_at(&self, pod: &Pod) -> Option<Timestamp> {
        self.overdue_at(pod).map(|overdue| overdue + GIVE_UP_AFTER)
    }

    /// Tells each overdue pod whether it still holds room, and wakes the quota when the next one is due.
    pub(crate) fn warn_of_unplaced(&self, quota: &Quota, cx: &mut ReconcileContext) {
        let (name, now) = (&quota.name, cx.now());
        let lifted = self.pods_under(quota).flat_map(|pods| pods.lifted.values());
        let (mut overdue, later): (Vec<_>, Vec<_>) =
            lifted.filter_map(|pod| Some((self.overdue_at(pod)?, pod))).partition(|(due, _)| *due <= now);
        overdue.retain(|(due, _)| *due + GIVE_UP_AFTER > now);
        let give_up_times = overdue.iter().map(|(due, _)| *due + GIVE_UP_AFTER);
        if let Some(next) = later.iter().map(|(due, _)| *due).chain(give_up_times).min() {
            cx.enqueue_at(name.as_str().into(), next);
        }
        overdue.sort_by_key(|(due, _)| *due);
        let (mut all, mut non_preemptible) = (Resources::default(), Resources::default());
        for (_, pod) in overdue {
            let (key, asked) = (&pod.key, self.requests(pod));
            let message = if self.uncharged_at(pod).is_none() {
                format!(
                    "no scheduler has marked {key} Unschedulable or placed it, so it holds its room in the quota \
                     {name} for a day; check its schedulerName, and that the scheduler runs"
                )
            } else {
                // The caps that `room` applies.
                let within_max = add_within(&mut all, asked, &quota.max);
                let within_min = pod.preemptible || add_within(&mut non_preemptible, asked, &quota.min);
                if within_max && within_min {
                    format!("{key} fits no node, so the quota {name} offers its room to other pods")
                } else {
                    let cap = if within_max { "min" } else { "max" };
                    format!(
                        "{key} fits no node, but still holds room in the quota {name} for a day, as no more than its {cap} \
                         goes uncharged; delete the pods that cannot be placed"
                    )
                }
            };
            if self.quota_of(pod) == *name {
                cx.report(Event::warning::<Pod>(key, COMPONENT, "UnplacedPod", message));
            }
        }
    }
}
