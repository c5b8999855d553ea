//! A node's devices, as totals of the healthy ones.

use serde::{Deserialize, Serialize};

use crate::{DecodeError, Key, Kind, Labels, Resources, View, json::or_default, kind, wire::Meta, wire_object};

/// The labels that a node takes over from its Device.
pub const GPU_LABELS: [&str; 3] =
    [GPU_VENDOR_LABEL, "node.koordinator.sh/gpu-model", "node.koordinator.sh/gpu-driver-version"];
pub const GPU_VENDOR_LABEL: &str = "node.koordinator.sh/gpu-vendor";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// Only the [`GPU_LABELS`].
    pub gpu_labels: Labels,
    /// NPUs are listed as GPUs too.
    pub healthy_gpus: i64,
    /// What the healthy GPUs have between them.
    pub gpu_resources: Resources,
    pub healthy_rdma: i64,
}

impl View for Device {
    const KIND: &'static Kind = kind::DEVICE;
    type Wire = Wire;

    fn project(_: &Key, Wire { metadata, spec }: Wire) -> Result<Self, DecodeError> {
        let gpu_labels = GPU_LABELS.iter().filter_map(|key| Some((key, metadata.label(key)?))).collect();
        let mut device = Self { gpu_labels, ..Self::default() };
        for unit in spec.devices.into_iter().filter(|unit| unit.health) {
            match unit.r#type.as_str() {
                "gpu" => {
                    device.healthy_gpus += 1;
                    let resources = unit.resources.with_current_names();
                    device.gpu_resources.combine(&resources, |sum, amount| sum.saturating_add(amount.max(0)));
                }
                "rdma" => device.healthy_rdma += 1,
                _ => {}
            }
        }
        Ok(device)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

wire_object!(Wire);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    devices: Vec<Unit>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Unit {
    r#type: String,
    health: bool,
    resources: Resources,
}
