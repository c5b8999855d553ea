//! Refuses a pod that needs what only koord-scheduler allocates. It would otherwise run without it, unnoticed.

use headroom_model::{Timestamp, views::Pod};

use super::{NodeInfo, NodePlugin, Plugin, Registration, Unfit};

pub const REGISTRATION: Registration = Registration { inputs: |_| Vec::new(), new: |_, _| Box::new(Unsupported) };

struct Unsupported;

impl Plugin for Unsupported {
    fn prepare(&self, _: &NodeInfo) -> Option<Box<dyn NodePlugin>> {
        Some(Box::new(Self))
    }
}

impl NodePlugin for Unsupported {
    fn filter(&self, pod: &Pod, _: &[&Pod], _: Timestamp) -> Result<(), Unfit> {
        pod.placement.unsupported.map_or(Ok(()), |need| Err(need.message().into()))
    }
}
