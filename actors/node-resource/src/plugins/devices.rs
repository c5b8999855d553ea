//! GPU, NPU and RDMA totals, and the GPU labels. Until Devices have been listed, a missing one removes nothing.

use headroom_model::{gates::Gate, names, views::device::GPU_VENDOR_LABEL};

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

pub fn decide_gpu(inputs: &Inputs, decision: &mut Decision) {
    if !inputs.enabled || !inputs.devices.is_synced() {
        return;
    }
    let Some(device) = inputs.devices.get(inputs.name.as_str()).filter(|device| device.healthy_gpus > 0) else {
        return RESOURCES.into_iter().for_each(|name| decision.node.publish(name, None));
    };
    let nvidia = matches!(device.gpu_labels.get(GPU_VENDOR_LABEL), None | Some("" | "nvidia"));
    for name in RESOURCES {
        let total = match name {
            names::GPU if nvidia => Some(device.gpu_resources.amount(names::GPU_CORE)),
            names::GPU_SHARED if inputs.gates.is_on(Gate::EnableSyncGPUSharedResource) => {
                Some(device.healthy_gpus * 100)
            }
            _ => device.gpu_resources.get(name),
        };
        if total.is_some() {
            decision.node.publish(name, total);
        }
    }
    device.gpu_labels.iter().for_each(|(key, value)| decision.node.label(key, value));
}

pub fn decide_rdma(inputs: &Inputs, decision: &mut Decision) {
    if inputs.enabled && inputs.devices.is_synced() {
        let total = inputs.devices.get(inputs.name.as_str()).map(|device| device.healthy_rdma * 100);
        decision.node.publish(names::RDMA, total.filter(|total| *total > 0));
    }
}
