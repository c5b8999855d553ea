//! Keeps a NodeSLO for every node.

mod reporter;
mod spec;

use headroom_model::{
    Options,
    settings::Settings,
    views::{Node, node_slo::NodeSlo},
};
use headroom_node_spec::{Decision, Spec};
use headroom_runtime::Child;
use serde_json::Value;

pub use crate::{reporter::settings_reporter, spec::decide};

pub fn controller(options: &Options) -> Vec<Child> {
    vec![headroom_node_spec::controller::<Strategies>(&options.slo_config)]
}

struct Strategies;

impl Spec for Strategies {
    type View = NodeSlo;

    const CONTROLLER: &'static str = "nodeslo";
    const SHARES_LISTS: bool = true;

    fn stored(view: &NodeSlo) -> &Value {
        &view.spec
    }

    fn decide(settings: &Settings, node: &Node, stored: &Value) -> Decision {
        decide(settings, node, stored)
    }
}
