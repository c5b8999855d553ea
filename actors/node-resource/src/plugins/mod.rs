//! The node-resource plugins. Adding one is a function and a line in [`ALL`].

mod amplification;
mod batch;
mod devices;
mod mid;
mod normalization;

use headroom_model::{Kind, Options, kind};

pub use self::{
    batch::{Batch, Zone},
    mid::Mid,
};
use crate::{Decision, decision::Inputs};

pub struct Plugin {
    pub name: &'static str,
    /// The kinds that it reads besides the node, its pods, its NodeMetric and the settings. Their CRDs may be missing.
    pub reads: &'static [&'static Kind],
    /// Adds the fields that it wants stored to the decision. Other fields stay as they are.
    pub decide: fn(&Inputs, &mut Decision),
}

/// In the order of running: the normalization ratio comes before the amounts that it scales.
pub const ALL: &[Plugin] = &[
    Plugin { name: "CPUNormalization", reads: &[kind::TOPOLOGY], decide: normalization::decide },
    Plugin { name: "ResourceAmplification", reads: &[], decide: amplification::decide },
    Plugin { name: "MidResource", reads: &[], decide: mid::decide },
    Plugin { name: "BatchResource", reads: &[kind::TOPOLOGY, kind::NODE_SLO], decide: batch::decide },
    Plugin { name: "GPUDeviceResource", reads: &[kind::DEVICE], decide: devices::decide_gpu },
    Plugin { name: "RDMADeviceResource", reads: &[kind::DEVICE], decide: devices::decide_rdma },
];

pub fn enabled(options: &Options) -> impl Iterator<Item = &'static Plugin> {
    ALL.iter().filter(|plugin| options.plugins.enables(plugin.name))
}
