//! The one list of controllers.

use headroom_model::{Options, gates::Gate};
use headroom_replay::Replay;
use headroom_runtime::Child;

type Controller = (&'static str, fn(&Options) -> Vec<Child>);

/// By the names that `--controllers` takes. Only the kinds that an enabled one needs are watched.
const CONTROLLERS: &[Controller] = &[
    ("colocationprofile", headroom_colocation_profile::controller),
    ("elasticquota", headroom_quota::controller),
    ("nodemetric", headroom_node_spec::node_metric::controller),
    ("noderesource", headroom_node_resource::controller),
    ("nodeslo", headroom_node_spec::node_slo::controller),
    (headroom_quota_gate::NAME, headroom_quota_gate::controller),
    ("quotaprofile", headroom_quota::profile_controller),
];

pub fn controller_names() -> Vec<&'static str> {
    CONTROLLERS.iter().map(|(name, _)| *name).collect()
}

/// Everything that decides. The operator, its shadow and a replay all run these.
pub fn controllers(options: &Options) -> Vec<Child> {
    let enabled = CONTROLLERS.iter().filter(|(name, _)| options.controllers.enables(name));
    enabled.flat_map(|(_, build)| build(options)).collect()
}

/// A replay of the enabled controllers.
pub fn replay(options: &Options) -> Replay {
    Replay::new(controllers(options), options)
}

pub fn webhooks(options: &Options) -> Vec<Child> {
    if !options.gates.is_on(Gate::WebhookFramework) {
        return Vec::new();
    }
    let mut children = headroom_certificates::rotator(options, headroom_admission::served_paths(&options.gates));
    children.extend(headroom_admission::server(options));
    children
}
