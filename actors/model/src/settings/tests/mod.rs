mod checking;
mod editing;
mod merging;

use serde_json::{Value, json};

use super::*;

/// A string is taken as the key's text, valid JSON or not.
fn settings(section: Section, value: Value) -> Settings {
    Settings::parse(&[(section.key().into(), value.as_str().map_or_else(|| value.to_string(), String::from))].into())
}

fn colocation(value: Value) -> Settings {
    settings(Section::Colocation, value)
}

/// A rule for the nodes labelled with this pool.
fn rule(pool: &str, mut strategy: Value) -> Value {
    strategy["nodeSelector"] = json!({"matchLabels": {"pool": pool}});
    strategy
}

fn node(labels: &[(&str, &str)], annotations: &[(&str, &str)]) -> Node {
    Node {
        labels: labels.iter().copied().collect(),
        annotations: annotations.iter().copied().collect(),
        ..Node::default()
    }
}

fn in_pool(pool: &str) -> Node {
    node(&[("pool", pool)], &[])
}

fn cpu_threshold(settings: &Settings, node: &Node) -> i64 {
    settings.colocation(node).value.cpu.reclaim_threshold.0
}
