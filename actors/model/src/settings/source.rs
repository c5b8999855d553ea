//! Where each of a node's settings came from.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::{Section, Settings, overrides, reader::join};
use crate::views::Node;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "layer", content = "name", rename_all = "camelCase")]
pub enum Source {
    Default,
    Cluster,
    /// Such as `nodeConfigs[2] (spot)`.
    Rule(String),
    Annotation(&'static str),
    Label(&'static str),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Cluster => f.write_str("cluster"),
            Self::Rule(rule) => write!(f, "rule {rule}"),
            Self::Annotation(name) => write!(f, "annotation {name}"),
            Self::Label(name) => write!(f, "label {name}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Setting {
    /// Such as `cpuReclaimThresholdPercent` or `beClass.cpuQOS.enable`.
    pub path: String,
    pub value: Value,
    pub source: Source,
}

impl Settings {
    /// Every setting that this key gives the node, by name, with the highest layer that sets it.
    pub fn sources(&self, section: Section, node: &Node) -> Vec<Setting> {
        let key = self.layers(section);
        let own = overrides::layers(section, node, &mut Vec::new());
        let mut layers = vec![(Source::Cluster, &key.cluster_own)];
        layers.extend(key.rule_for(&node.labels).map(|rule| (Source::Rule(rule.to_string()), &rule.own)));
        layers.extend(own.iter().map(|(source, value)| (source.clone(), value)));
        let mut settings = Vec::new();
        trace("", &self.strategy(section, node).value, &layers, &mut settings);
        settings
    }
}

/// `layers` are those that set something at `path`.
fn trace(path: &str, merged: &Value, layers: &[(Source, &Value)], settings: &mut Vec<Setting>) {
    let Some(object) = merged.as_object() else {
        let source = layers.last().map_or(Source::Default, |(source, _)| source.clone());
        return settings.push(Setting { path: path.into(), value: merged.clone(), source });
    };
    for (name, value) in object {
        let inner: Vec<_> =
            layers.iter().filter_map(|(source, layer)| Some((source.clone(), layer.get(name)?))).collect();
        trace(&join(path, name), value, &inner, settings);
    }
}
