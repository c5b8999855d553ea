//! The flags that the operator and the commands have in common.

use std::path::PathBuf;

use clap::{
    Args, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use headroom_model::{
    Key, Options,
    gates::Gates,
    options::{NameList, QuotaStatus},
};

use super::{
    OperatorFlags,
    go::{self, GateSetting, GoFlag},
};
use crate::registry;

pub const NAMESPACE: &str = "koordinator-system";

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config or the pod's service account]
    #[arg(long, global = true, value_name = "FILE", value_parser = |path: &str| Ok::<_, String>(PathBuf::from(path)))]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// 0 logs changes of state and faults, 2 adds a line for each write, 6 adds the libraries' own
    #[arg(
        long = "v",
        short = 'v',
        global = true,
        default_value_t = 0,
        value_name = "LEVEL",
        allow_negative_numbers = true
    )]
    pub verbosity: i32,
    /// How to print logs on standard error
    #[arg(long, global = true, value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The flags that affect what the controllers compute. A command takes them too, so that it can give the operator's
/// answers.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Decisions")]
pub struct DecisionFlags {
    /// Feature gates to set, as Name=true,Other=false
    #[arg(long, global = true, go_list(), value_parser = go::gate)]
    feature_gates: Vec<GateSetting>,
    /// The controllers to run; '*,-nodeslo' is all but one
    #[arg(long, global = true, go_list(), default_values_t = registry::controller_names().into_iter().map(String::from))]
    controllers: Vec<String>,
    /// The node-resource plugins to run, in the same syntax
    #[arg(long, global = true, go_list(), default_values_t = headroom_node_resource::plugin_names().into_iter().map(String::from))]
    noderesource_plugins: Vec<String>,
    /// Whether to write ElasticQuota status; auto does unless koord-scheduler runs
    #[arg(long, global = true, default_value = "auto", value_name = "MODE", value_parser = quota_status())]
    quota_status: QuotaStatus,
    /// The namespace of the SLO ConfigMap
    #[arg(long, global = true, default_value = NAMESPACE, value_name = "NAMESPACE")]
    config_namespace: String,
    /// The name of the SLO ConfigMap
    #[arg(long, global = true, default_value = "slo-controller-config", value_name = "NAME")]
    slo_config_name: String,
    /// 'true' requires a unique name on each node rule
    #[arg(long, global = true, default_value = "false", value_name = "TEXT", hide_short_help = true)]
    node_strategy_name_need_check: String,
    #[command(flatten)]
    quota_gate: super::quota_gate::QuotaGateFlags,
}

fn quota_status() -> impl TypedValueParser<Value = QuotaStatus> {
    PossibleValuesParser::new(["auto", "write", "observe"]).map(|mode| match mode.as_str() {
        "write" => QuotaStatus::Write,
        "observe" => QuotaStatus::Observe,
        _ => QuotaStatus::Auto,
    })
}

impl DecisionFlags {
    pub fn options(&self, operator: &OperatorFlags) -> Options {
        let gates = Gates::new(&self.feature_gates.iter().filter_map(|setting| setting.0.clone()).collect());
        Options {
            gates,
            shadow: operator.shadow,
            controllers: NameList(self.controllers.clone()),
            plugins: NameList(self.noderesource_plugins.clone()),
            slo_config: Key::new(&self.config_namespace, &self.slo_config_name),
            check_rule_names: self.node_strategy_name_need_check == "true",
            election_namespace: operator.leader_election_namespace.clone(),
            quota_status: self.quota_status,
            quota_gate: self.quota_gate.options(operator.namespace(), gates),
            colocation_profile: operator.profile.options(),
            enhanced_validator_config: operator.validator.config(),
            webhook: operator.webhook.options(),
            extender_addr: operator.extender_addr,
        }
    }
}
