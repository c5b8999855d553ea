//! Koordinator's priority classes and QoS classes.

use serde::Serialize;

/// In rising order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Free,
    Batch,
    Mid,
    Prod,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Free => "koord-free",
            Self::Batch => "koord-batch",
            Self::Mid => "koord-mid",
            Self::Prod => "koord-prod",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Free, Self::Batch, Self::Mid, Self::Prod].into_iter().find(|class| class.name() == name)
    }

    /// The class that a pod asks for. A label hides the priority, even when its value is unknown.
    pub fn declared(label: Option<&str>, priority: Option<i32>) -> Option<Self> {
        match (label, priority) {
            (Some(name), _) => Self::from_name(name),
            (None, Some(9000..=9999)) => Some(Self::Prod),
            (None, Some(7000..=7999)) => Some(Self::Mid),
            (None, Some(5000..=5999)) => Some(Self::Batch),
            (None, Some(3000..=3999)) => Some(Self::Free),
            (None, _) => None,
        }
    }

    /// The class of a pod that declares none. `best_effort` is Kubernetes' own QoS class.
    pub fn implied(qos: Option<Qos>, best_effort: bool) -> Self {
        if qos.map_or(best_effort, |qos| qos == Qos::Be) { Self::Batch } else { Self::Prod }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Qos {
    Lse,
    Lsr,
    Ls,
    Be,
    System,
}

impl Qos {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lse => "LSE",
            Self::Lsr => "LSR",
            Self::Ls => "LS",
            Self::Be => "BE",
            Self::System => "SYSTEM",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Lse, Self::Lsr, Self::Ls, Self::Be, Self::System].into_iter().find(|qos| qos.name() == name)
    }
}
