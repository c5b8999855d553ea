//! GPU and NPU totals and labels.

use headroom_model::{
    gates::Gate,
    names,
    views::device::{Device, GPU_VENDOR_LABEL},
};
use headroom_runtime::Store;

use super::{Entry, NodeKind, Plugin};
use crate::{Decision, decision::Inputs};

const RESOURCES: [&str; 8] = [
    names::GPU,
    names::GPU_CORE,
    names::GPU_MEMORY,
    names::GPU_MEMORY_RATIO,
    names::GPU_SHARED,
    names::NPU_CORE,
    "huawei.com/npu-cpu",
    "huawei.com/npu-dvpp",
];

pub const ENTRY: Entry = Entry {
    name: "GPUDeviceResource",
    kinds: &[NodeKind::of::<Device>()],
    build: |handle, options| {
        Box::new(Gpu { devices: handle.store(), shares: options.gates.is_on(Gate::EnableSyncGPUSharedResource) })
    },
};

struct Gpu {
    devices: Store<Device>,
    shares: bool,
}

impl Plugin for Gpu {
    fn decide(&self, inputs: &Inputs, decision: &mut Decision) {
        if !inputs.enabled || !self.devices.is_synced() {
            return;
        }
        let Some(device) = self.devices.get(inputs.name.as_str()).filter(|device| device.healthy_gpus > 0) else {
            return RESOURCES.into_iter().for_each(|name| decision.node.publish(name, None));
        };
        let nvidia = matches!(device.gpu_labels.get(GPU_VENDOR_LABEL), None | Some("" | "nvidia"));
        for name in RESOURCES {
            let total = match name {
                names::GPU if nvidia => Some(device.gpu_resources.amount(names::GPU_CORE)),
                names::GPU_SHARED if self.shares => Some(device.healthy_gpus * 100),
                _ => device.gpu_resources.get(name),
            };
            if total.is_some() {
                decision.node.publish(name, total);
            }
        }
        device.gpu_labels.iter().for_each(|(key, value)| decision.node.label(key, value));
    }
}
