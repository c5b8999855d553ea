//! Amounts that carry their unit. All arithmetic saturates.

use std::{
    fmt::Debug,
    iter::Sum,
    ops::{Add, AddAssign, Sub},
};

use serde::{Deserialize, Serialize};

use crate::{Quantity, Resources, names};

/// What a formula needs of an amount, so that it is written once for CPU and memory.
pub trait Unit: Copy + Debug + Default + Ord + Add<Output = Self> + Sub<Output = Self> + Sum + Serialize {
    fn new(count: i64) -> Self;
    fn count(self) -> i64;

    /// Multiplies in `f64` and truncates, as Koordinator does; exact arithmetic would be a unit off.
    fn times(self, factor: f64) -> Self {
        Self::new((self.count() as f64 * factor) as i64)
    }
}

/// Saturating `+`, `-` and sums, field by field.
macro_rules! arithmetic {
    ($name:ident, |$a:ident, $b:ident| $add:expr, $sub:expr) => {
        impl Add for $name {
            type Output = Self;

            fn add(self, $b: Self) -> Self {
                let $a = self;
                $add
            }
        }

        impl Sub for $name {
            type Output = Self;

            fn sub(self, $b: Self) -> Self {
                let $a = self;
                $sub
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::default(), Add::add)
            }
        }
    };
}

macro_rules! unit {
    ($name:ident) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(pub i64);

        impl Unit for $name {
            fn new(count: i64) -> Self {
                Self(count)
            }

            fn count(self) -> i64 {
                self.0
            }
        }

        arithmetic!($name, |a, b| Self(a.0.saturating_add(b.0)), Self(a.0.saturating_sub(b.0)));
    };
}

unit!(MilliCpu);
unit!(Bytes);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Percent(pub i64);

impl Percent {
    pub fn ratio(self) -> f64 {
        self.0 as f64 / 100.0
    }
}

/// CPU and memory together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Compute {
    pub cpu: MilliCpu,
    pub memory: Bytes,
}

impl Compute {
    pub fn new(cpu: Quantity, memory: Quantity) -> Self {
        Self { cpu: MilliCpu(cpu.millis()), memory: Bytes(memory.units()) }
    }

    /// The larger CPU and the larger memory.
    pub fn max(self, other: Self) -> Self {
        Self { cpu: self.cpu.max(other.cpu), memory: self.memory.max(other.memory) }
    }
}

impl From<&Resources> for Compute {
    fn from(resources: &Resources) -> Self {
        Self { cpu: MilliCpu(resources.amount(names::CPU)), memory: Bytes(resources.amount(names::MEMORY)) }
    }
}

arithmetic!(
    Compute,
    |a, b| Self { cpu: a.cpu + b.cpu, memory: a.memory + b.memory },
    Self { cpu: a.cpu - b.cpu, memory: a.memory - b.memory }
);
