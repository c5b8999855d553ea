//! `headroom` with no command: the operator.

use std::sync::Arc;

use anyhow::Result;
use headroom_model::{Key, Options};
use headroom_runtime::{Child, Clock, Handle, Leadership, LeaseTiming, Page, Supervisor};
use tokio::signal::unix::{SignalKind, signal};

use crate::{compat, connect, endpoints, flags::Flags, logging, registry, shadow};

const LEASE: &str = "koordinator-manager";

pub fn run(cli: &Flags) -> Result<()> {
    actix::System::new().block_on(serve(cli))
}

async fn serve(cli: &Flags) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (_, supervisor) = start(cli).await?;
    tokio::select! {
        ended = supervisor.ended() => return Ok(ended?),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    supervisor.stop();
    Ok(supervisor.ended().await?)
}

/// Hands the registry to a supervisor, on the calling thread's actix system.
pub async fn start(cli: &Flags) -> Result<(Handle, Supervisor)> {
    let (flags, mut options) = (&cli.operator, cli.options());
    let config = connect::operator_config(&cli.cluster).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, "starting");
    if flags.shadow {
        tracing::info!("shadow mode: comparing with the stored objects, and writing nothing");
    }
    if options.election_namespace.is_empty() {
        options.election_namespace.clone_from(&config.default_namespace);
    }

    let controllers = registry::controllers(&options);
    let mut children = vec![endpoints::child(flags.health_probe_addr.clone(), flags.metrics_addr.clone())];
    children.extend(match flags.shadow {
        true => vec![shadow::reporter(&controllers, flags.shadow_patience)],
        false => registry::webhooks(&options).into_iter().chain(headroom_extender::extender(&options)).collect(),
    });
    children.extend(controllers);
    let elects = flags.enable_leader_election && !flags.shadow;
    if elects {
        children.push(election(&options));
    }
    let unopposed = !flags.enable_leader_election && !flags.shadow;
    let leadership = if unopposed { Leadership::unopposed() } else { Leadership::standing_by() };

    let handle = Handle::new(Arc::new(connect::open(config, cli)?), Clock::default(), leadership);
    #[cfg(target_os = "linux")]
    handle.metrics.register(Page::Main, prometheus::process_collector::ProcessCollector::for_self())?;
    handle.metrics.register(Page::Main, logging::DROPPED_LINES.clone())?;
    compat::register(&handle.metrics)?;
    if elects {
        compat::export_leadership(&handle);
    }
    if let Some(per_second) = options.quota_gate.writes_per_second {
        handle.set_rate_limit(headroom_model::kind::POD, headroom_runtime::RateLimit { per_second, burst: per_second });
    }
    let supervisor = Supervisor::start(&handle, children, flags.namespace(), Some(flags.rate_limit()))?;
    Ok((handle, supervisor))
}

fn election(options: &Options) -> Child {
    let host = gethostname::gethostname();
    let identity = format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4());
    let lease = Key::new(&options.election_namespace, LEASE);
    headroom_runtime::election(lease, identity, LeaseTiming::default()).on_own_thread()
}
