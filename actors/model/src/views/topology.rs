//! A node's NUMA zones and kind of CPU.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Compute, DecodeError, Key, Kind, Quantity, Text, View,
    json::{self, or_default},
    kind, names,
    wire::Meta,
    wire_object,
};

pub const CPU_INFO_ANNOTATION: &str = "node.koordinator.sh/cpu-basic-info";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// `Err` says why the annotation does not parse.
    pub cpu: Option<Result<CpuInfo, String>>,
    /// A pod's pinned zones are positions in this list.
    pub zones: Box<[Zone]>,
    /// The whole list as stored, because a patch must send back all of it.
    pub zones_json: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuInfo {
    pub cpu_model: String,
    pub hyper_thread_enabled: bool,
    pub turbo_enabled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    pub name: Text,
    /// `None` until the agent has given the zone CPU or memory.
    pub allocatable: Option<Compute>,
    /// Capacity, allocatable and available.
    pub batch_cpu: Option<[i64; 3]>,
    pub batch_memory: Option<[i64; 3]>,
}

impl View for Topology {
    const KIND: &'static Kind = kind::TOPOLOGY;
    type Wire = Wire;

    fn project(_: &Key, Wire { metadata, zones }: Wire) -> Result<Self, DecodeError> {
        let cpu = metadata.annotation(CPU_INFO_ANNOTATION).map(|text| json::from_str(text).map_err(|e| e.to_string()));
        let read = zones.iter().map(|zone| WireZone::deserialize(zone).map(Zone::from));
        Ok(Self { cpu, zones: read.collect::<Result<_, _>>()?, zones_json: serde_json::to_string(&zones)?.into() })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    zones: Vec<Value>,
}

wire_object!(Wire);

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireZone {
    name: String,
    #[serde(deserialize_with = "or_default")]
    resources: Vec<WireResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireResource {
    name: String,
    capacity: Quantity,
    allocatable: Quantity,
    available: Quantity,
}

impl From<WireZone> for Zone {
    fn from(zone: WireZone) -> Self {
        let find = |name| zone.resources.iter().find(|resource| resource.name == name);
        let figures = |name| find(name).map(|it| [it.capacity, it.allocatable, it.available].map(Quantity::units));
        let [cpu, memory] = [names::CPU, names::MEMORY].map(|name| find(name).map(|resource| resource.allocatable));
        Self {
            name: zone.name.as_str().into(),
            allocatable: cpu.or(memory).map(|_| Compute::new(cpu.unwrap_or_default(), memory.unwrap_or_default())),
            batch_cpu: figures(names::BATCH_CPU),
            batch_memory: figures(names::BATCH_MEMORY),
        }
    }
}
