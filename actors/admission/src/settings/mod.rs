//! The webhooks that guard the SLO settings: ConfigMap and node validation.

mod rules;
#[cfg(test)]
mod tests;

use headroom_model::{Key, Options, gates::Gate, settings::Settings, views::Node};
use headroom_runtime::{Child, Handle, Store, Watch};

use crate::{Request, Verdict};

/// Adds what these rules need watched to the server's entry.
pub fn watches(server: Child, options: &Options) -> Child {
    let needed = [
        (Gate::ConfigMapValidatingWebhook, Watch::all::<Node>()),
        (Gate::NodeValidatingWebhook, Watch::one::<Settings>(&options.slo_config)),
    ];
    needed.into_iter().filter(|(gate, _)| options.gates.is_on(*gate)).map(|(_, watch)| watch).fold(server, Child::needs)
}

pub struct SettingsValidator {
    slo_config: Key,
    need_names: bool,
    settings: Store<Settings>,
    nodes: Store<Node>,
}

impl SettingsValidator {
    pub fn new(handle: &Handle, options: &Options) -> Self {
        Self {
            slo_config: options.slo_config.clone(),
            need_names: options.check_rule_names,
            settings: handle.store(),
            nodes: handle.store(),
        }
    }

    pub fn validate_config_map(&self, request: &Request) -> Verdict {
        let nodes = self.nodes.all();
        let labels = nodes.iter().map(|(name, node)| (name, &node.labels));
        rules::validate_config_map(request, &self.slo_config, self.need_names, labels)
    }

    pub fn validate_node(&self, request: &Request) -> Verdict {
        rules::validate_node(request, &self.settings.get(self.slo_config.as_str()).unwrap_or_default())
    }
}
