//! The keys of the SLO ConfigMap, and how each lays out its cluster strategy and node rules.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{field::Field, schema};

/// One key of the ConfigMap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Colocation,
    Threshold,
    Qos,
    CpuBurst,
    System,
    HostApplication,
    Normalization,
    Amplification,
    LoadAware,
}

impl Section {
    pub const ALL: [Self; 9] = [
        Self::Colocation,
        Self::Threshold,
        Self::Qos,
        Self::CpuBurst,
        Self::System,
        Self::HostApplication,
        Self::Normalization,
        Self::Amplification,
        Self::LoadAware,
    ];

    pub fn key(self) -> &'static str {
        self.definition().0
    }

    /// The fields of one strategy, the cluster's or a rule's.
    pub fn fields(self) -> &'static [Field] {
        self.definition().1
    }

    fn definition(self) -> (&'static str, &'static [Field]) {
        match self {
            Self::Colocation => ("colocation-config", schema::COLOCATION),
            Self::Threshold => ("resource-threshold-config", schema::THRESHOLD),
            Self::Qos => ("resource-qos-config", schema::QOS),
            Self::CpuBurst => ("cpu-burst-config", schema::CPU_BURST),
            Self::System => ("system-config", schema::SYSTEM),
            Self::HostApplication => ("host-application-config", schema::HOST_APPLICATION),
            Self::Normalization => ("cpu-normalization-config", schema::NORMALIZATION),
            Self::Amplification => ("resource-amplification-config", schema::AMPLIFICATION),
            Self::LoadAware => ("load-aware-config", super::load_aware::FIELDS),
        }
    }

    /// The field that holds the cluster's strategy; `None` where its fields are at the top level.
    pub fn cluster_field(self) -> Option<&'static str> {
        matches!(self, Self::Threshold | Self::Qos | Self::CpuBurst | Self::System).then_some("clusterStrategy")
    }

    pub fn rules_field(self) -> &'static str {
        if self.cluster_field().is_some() { "nodeStrategies" } else { "nodeConfigs" }
    }

    /// Whether the ConfigMap and node webhooks look at this key.
    pub fn is_validated(self) -> bool {
        self == Self::Colocation || self.cluster_field().is_some()
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.key())
    }
}

impl Serialize for Section {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
    }
}
