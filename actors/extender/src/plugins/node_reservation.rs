//! Keeps pods out of what `node.koordinator.sh/reservation` sets aside, which the stock scheduler does not know of.

use headroom_model::{
    Resources, Timestamp, names,
    reservation::Reservation,
    views::{Node, Pod},
};

use super::{NodeInfo, NodePlugin, Plugin, Registration, Unfit};

pub const REGISTRATION: Registration = Registration { inputs: |_| Vec::new(), new: |_, _| Box::new(NodeReservation) };

/// The allocatable less the reservation, for the reserved resources only.
pub fn unreserved(node: &Node) -> Resources {
    let reservation = Reservation::of(&node.annotations).ok().filter(|it| it.reduces_allocatable).unwrap_or_default();
    // The batch amounts are computed net of the reservation already.
    let reserved = reservation
        .resources
        .iter()
        .filter(|(name, amount)| *amount > 0 && ![names::BATCH_CPU, names::BATCH_MEMORY].contains(&name.as_str()));
    reserved
        .map(|(name, amount)| (name.as_str(), node.allocatable.amount(name).saturating_sub(amount).max(0)))
        .collect()
}

struct NodeReservation;

impl Plugin for NodeReservation {
    fn prepare(&self, info: &NodeInfo) -> Option<Box<dyn NodePlugin>> {
        let unreserved = unreserved(info.node);
        let free = unreserved.iter().map(|(name, amount)| {
            (name.as_str(), info.pods.iter().map(|pod| request(pod, name)).fold(amount, i64::saturating_sub))
        });
        (!unreserved.is_empty()).then(|| Box::new(Free(free.collect())) as _)
    }
}

fn request(pod: &Pod, resource: &str) -> i64 {
    if resource == "pods" { 1 } else { pod.requests.amount(resource) }
}

/// What is neither reserved nor requested.
struct Free(Resources);

impl NodePlugin for Free {
    fn filter(&self, pod: &Pod, others: &[&Pod], _: Timestamp) -> Result<(), Unfit> {
        let fits = self.0.iter().all(|(name, free)| {
            let free = others.iter().map(|other| request(other, name)).fold(free, i64::saturating_sub);
            request(pod, name) <= free.max(0)
        });
        if fits { Ok(()) } else { Err("node(s) had too little left outside their node reservation".into()) }
    }
}
