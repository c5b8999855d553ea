//! The flags and environment of the operator alone.

use std::{net::SocketAddr, num::NonZeroU32, time::Duration};

use clap::Args;
use headroom_model::{
    Key,
    options::{ProfileOptions, WebhookOptions},
};
use headroom_runtime::{RateLimit, cluster::Deadlines};

use super::{
    go::{self, GoFlag, Listen},
    shared::NAMESPACE,
};

const QPS: NonZeroU32 = NonZeroU32::new(30).expect("not zero");
const BURST: NonZeroU32 = NonZeroU32::new(50).expect("not zero");

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Operator")]
pub struct OperatorFlags {
    /// Run beside koord-manager: take no Lease, write nothing, and report every lasting disagreement
    #[arg(long, go_bool(), default_value_t = false)]
    pub shadow: bool,
    /// How long a disagreement must last before --shadow reports it
    #[arg(long, default_value = "1m", value_name = "TIME", value_parser = humantime::parse_duration, hide_short_help = true)]
    pub shadow_patience: Duration,
    /// Write only while holding the Lease koordinator-manager
    #[arg(long, go_bool(), default_value_t = true)]
    pub enable_leader_election: bool,
    /// The namespace of the Lease; empty means the pod's own
    #[arg(long, default_value = NAMESPACE, value_name = "NAMESPACE")]
    pub leader_election_namespace: String,
    /// Where to serve /metrics; 0 is off
    #[arg(long, default_value = ":8080", value_name = "ADDRESS", value_parser = go::listen)]
    pub metrics_addr: Listen,
    /// Where to serve /healthz and /readyz; 0 is off
    #[arg(long, default_value = ":8000", value_name = "ADDRESS", value_parser = go::listen)]
    pub health_probe_addr: Listen,
    /// Serve kube-scheduler's extender calls on this loopback address, such as 127.0.0.1:9877 [default: off]
    #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
    pub(super) extender_addr: Option<SocketAddr>,
    /// Writes a second, for each kind
    #[arg(long, default_value_t = QPS.get().into(), value_name = "N", allow_negative_numbers = true)]
    rest_config_qps: i64,
    /// The burst allowed above --rest-config-qps
    #[arg(long, default_value_t = BURST.get().into(), value_name = "N", allow_negative_numbers = true, hide_short_help = true)]
    rest_config_burst: i64,
    /// Watch namespaced kinds in this namespace only
    #[arg(long, default_value = "", hide_default_value = true, hide_short_help = true)]
    namespace: String,
    /// The timeout for a read or write of one object
    #[arg(long, default_value = "15s", value_name = "TIME", value_parser = humantime::parse_duration, hide_short_help = true)]
    request_timeout: Duration,
    /// Reopen a list or watch that has been silent for this long
    #[arg(long, default_value = "40s", value_name = "TIME", value_parser = humantime::parse_duration, hide_short_help = true)]
    watch_idle_timeout: Duration,
    #[command(flatten)]
    pub(super) profile: ProfileFlags,
    #[command(flatten)]
    pub(super) validator: ValidatorFlags,
    #[command(flatten)]
    pub(super) webhook: WebhookEnvironment,
}

impl OperatorFlags {
    /// A value that is not positive leaves the default.
    pub fn rate_limit(&self) -> RateLimit {
        let positive = |count: i64| NonZeroU32::new(count.clamp(0, 1_000_000) as u32);
        RateLimit {
            per_second: positive(self.rest_config_qps).unwrap_or(QPS),
            burst: positive(self.rest_config_burst).unwrap_or(BURST),
        }
    }

    pub fn deadlines(&self) -> Deadlines {
        Deadlines { request: self.request_timeout, idle: self.watch_idle_timeout }
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Colocation profile controller")]
pub(super) struct ProfileFlags {
    /// Manage every profile, labelled or not
    #[arg(
        long = "colocation-profile-reconcile-by-default",
        go_bool(),
        default_value_t = false,
        hide_short_help = true
    )]
    by_default: bool,
    /// The least time between two updates of one pod
    #[arg(long = "colocation-profile-force-update-pod-duration", default_value = "5m", value_name = "TIME", value_parser = go::duration, hide_short_help = true)]
    force_update: Duration,
    /// Pod updates a second
    #[arg(
        long = "colocation-profile-update-pod-qps",
        default_value_t = 10.0,
        value_name = "N",
        allow_negative_numbers = true,
        hide_short_help = true
    )]
    qps: f64,
    /// The burst allowed above that rate
    #[arg(
        long = "colocation-profile-update-pod-qps-burst",
        default_value_t = 100,
        value_name = "N",
        hide_short_help = true
    )]
    burst: u32,
}

impl ProfileFlags {
    pub fn options(&self) -> ProfileOptions {
        ProfileOptions {
            reconcile_by_default: self.by_default,
            force_update_pod: self.force_update,
            update_pod_qps: self.qps,
            update_pod_burst: self.burst,
        }
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Webhooks")]
pub(super) struct ValidatorFlags {
    /// The namespace of the required-label rules
    #[arg(long, default_value = NAMESPACE, value_name = "NAMESPACE", hide_short_help = true)]
    pod_enhanced_validator_config_namespace: String,
    /// The ConfigMap with the required-label rules
    #[arg(long, default_value = "pod-enhanced-validator-config", value_name = "NAME", hide_short_help = true)]
    pod_enhanced_validator_config_name: String,
}

impl ValidatorFlags {
    pub fn config(&self) -> Key {
        Key::new(&self.pod_enhanced_validator_config_namespace, &self.pod_enhanced_validator_config_name)
    }
}

/// koord-manager takes these from the environment alone, where an empty value means unset.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Webhooks")]
pub(super) struct WebhookEnvironment {
    /// The port to serve on [default: 9876]
    #[arg(long, env = "WEBHOOK_PORT", value_name = "PORT", value_parser = port, hide_short_help = true)]
    webhook_port: Option<u16>,
    /// Have the API server call this host instead of the Service
    #[arg(long, env = "WEBHOOK_HOST", value_name = "HOST", hide_short_help = true)]
    webhook_host: Option<String>,
    /// Where the certificate files go [default: /tmp/koordinator-webhook-certs]
    #[arg(long, env = "WEBHOOK_CERT_DIR", value_name = "DIR", hide_short_help = true)]
    webhook_cert_dir: Option<String>,
    /// Where certificates are kept: secret, fs, or external for ones that something else mounts
    #[arg(long, env = "WEBHOOK_CERT_WRITER", value_name = "STORE", hide_short_help = true)]
    webhook_cert_writer: Option<String>,
    /// The namespace of the Secret and the Service [default: koordinator-system]
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAMESPACE", hide_short_help = true)]
    pod_namespace: Option<String>,
    /// [default: koordinator-webhook-certs]
    #[arg(long, env = "SECRET_NAME", value_name = "NAME", hide_short_help = true)]
    secret_name: Option<String>,
    /// [default: koordinator-webhook-service]
    #[arg(long, env = "SERVICE_NAME", value_name = "NAME", hide_short_help = true)]
    service_name: Option<String>,
    /// [default: koordinator-mutating-webhook-configuration]
    #[arg(long, env = "MUTATING_WEBHOOK_NAME", value_name = "NAME", hide_short_help = true)]
    mutating_webhook_name: Option<String>,
    /// [default: koordinator-validating-webhook-configuration]
    #[arg(long, env = "VALIDATING_WEBHOOK_NAME", value_name = "NAME", hide_short_help = true)]
    validating_webhook_name: Option<String>,
}

pub fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("localhost:").map_or_else(|| text.into(), |port| format!("127.0.0.1:{port}"));
    let address = text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback() && address.port() != 0);
    address.ok_or(
        "it must be a loopback address and a port, such as 127.0.0.1:9877: the extender binds pods for any caller",
    )
}

const WEBHOOK_PORT: u16 = 9876;

fn port(text: &str) -> Result<u16, &'static str> {
    if text.is_empty() { Ok(WEBHOOK_PORT) } else { text.parse().map_err(|_| "WEBHOOK_PORT must be a port number") }
}

impl WebhookEnvironment {
    pub fn options(&self) -> WebhookOptions {
        fn set(value: &Option<String>) -> Option<&str> {
            value.as_deref().filter(|value| !value.is_empty())
        }
        let namespace = set(&self.pod_namespace).unwrap_or(NAMESPACE);
        let (mutating, validating) = (set(&self.mutating_webhook_name), set(&self.validating_webhook_name));
        WebhookOptions {
            port: self.webhook_port.unwrap_or(WEBHOOK_PORT),
            host: set(&self.webhook_host).map(String::from),
            cert_dir: set(&self.webhook_cert_dir).unwrap_or("/tmp/koordinator-webhook-certs").into(),
            cert_writer: set(&self.webhook_cert_writer).map(String::from),
            secret: Key::new(namespace, set(&self.secret_name).unwrap_or("koordinator-webhook-certs")),
            service: Key::new(namespace, set(&self.service_name).unwrap_or("koordinator-webhook-service")),
            mutating_configuration: mutating.unwrap_or("koordinator-mutating-webhook-configuration").into(),
            validating_configuration: validating.unwrap_or("koordinator-validating-webhook-configuration").into(),
        }
    }
}
