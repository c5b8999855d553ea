//! The percentiles in a NodeMetric. They have a view of their own, so that they take no memory unless they are read.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::node_metric::{Measured, Wire};
use crate::{Compute, DecodeError, Key, Kind, Text, View, json::or_default, kind, settings::GoDuration};

/// The statistic, such as `p95`, the window that it covers, and the node's usage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Percentiles(Box<[(Text, Duration, Compute)]>);

impl Percentiles {
    /// With no window, the longest that has data.
    pub fn get(&self, statistic: &str, window: Option<Duration>) -> Option<Compute> {
        let matching =
            self.0.iter().filter(|(name, own, _)| **name == *statistic && window.is_none_or(|it| it == *own));
        matching.max_by_key(|(_, window, _)| *window).map(|(.., usage)| *usage)
    }
}

impl View for Percentiles {
    const KIND: &'static Kind = kind::NODE_METRIC;
    const NAME: &'static str = "node-percentiles";
    type Wire = Wire;

    fn project(_: &Key, wire: Wire) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Window {
            #[serde(default)]
            duration: GoDuration,
            #[serde(default, deserialize_with = "or_default")]
            usage: BTreeMap<Text, Measured>,
        }
        let windows: Vec<Window> = serde_json::from_str(wire.percentiles().unwrap_or("[]"))?;
        let entries = windows.into_iter().flat_map(|Window { duration, usage }| {
            let measured = usage.into_iter().filter(|(_, usage)| *usage != Measured::default());
            measured.map(move |(statistic, usage)| (statistic, duration.0, usage.compute()))
        });
        Ok(Self(entries.collect()))
    }
}
