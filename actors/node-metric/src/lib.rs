//! Keeps a NodeMetric for every node.

mod spec;

use headroom_model::{
    Options,
    settings::Settings,
    views::{Node, NodeMetric},
};
use headroom_node_spec::{Decision, Spec};
use headroom_runtime::Child;
use serde_json::Value;

pub use spec::decide;

pub fn controller(options: &Options) -> Vec<Child> {
    vec![headroom_node_spec::controller::<Collection>(&options.slo_config)]
}

struct Collection;

impl Spec for Collection {
    type View = NodeMetric;

    const CONTROLLER: &'static str = "nodemetric";
    const SHARES_LISTS: bool = false;

    fn stored(view: &NodeMetric) -> &Value {
        &view.spec
    }

    fn decide(settings: &Settings, node: &Node, stored: &Value) -> Decision {
        decide(settings, node, stored)
    }
}
