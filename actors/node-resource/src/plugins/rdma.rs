//! RDMA totals.

use headroom_model::views::device::Device;
use headroom_runtime::Store;

use super::{Entry, NodeKind, Plugin};
use crate::{Decision, decision::Inputs};

pub const ENTRY: Entry = Entry {
    name: "RDMADeviceResource",
    kinds: &[NodeKind::of::<Device>()],
    build: |handle, _| Box::new(Rdma { devices: handle.store() }),
};

struct Rdma {
    devices: Store<Device>,
}

impl Plugin for Rdma {
    fn decide(&self, inputs: &Inputs, decision: &mut Decision) {
        if inputs.enabled && self.devices.is_synced() {
            let total = self.devices.get(inputs.name.as_str()).map(|device| device.healthy_rdma * 100);
            decision.node.publish(headroom_model::names::RDMA, total.filter(|total| *total > 0));
        }
    }
}
