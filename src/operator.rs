//! `headroom` with no command: the operator.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use headroom_model::{Key, Options, gates::Gate};
use headroom_runtime::{Child, Clock, Handle, Leadership, LeaseTiming, Supervisor, cluster::Connection};
use tokio::signal::unix::{SignalKind, signal};

use crate::{compat, connect, endpoints, flags::Cli, registry, shadow};

const LEASE: &str = "koordinator-manager";
/// The first key of a turn finds the CPU's caches cold, and costs several times what each of the next ones does.
const GATHERING: Duration = Duration::from_millis(250);

pub fn run(cli: &Cli) -> Result<()> {
    // A review that charges a quota waits for this thread's client.
    let charges = cli.options().gates.is_on(Gate::EnableQuotaAdmission);
    let system = if charges { actix::System::new() } else { headroom_runtime::resting_system()? };
    system.block_on(serve(cli))
}

async fn serve(cli: &Cli) -> Result<()> {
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
pub async fn start(cli: &Cli) -> Result<(Handle, Supervisor)> {
    let (flags, mut options) = (&cli.operator, cli.options());
    let config = connect::config(&cli.cluster).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, "starting");
    if flags.shadow {
        tracing::info!("this is a shadow: it compares, and writes nothing");
    }
    if options.election_namespace.is_empty() {
        options.election_namespace.clone_from(&config.default_namespace);
    }

    let connection = Connection::new(config, flags.deadlines());
    let mut children = vec![endpoints::child(flags.health_probe_addr.clone(), flags.metrics_addr.clone())];
    children.extend(registry::controllers(&options));
    children.extend(if flags.shadow { shadow::reporter(flags.shadow_patience) } else { registry::webhooks(&options) });
    if flags.enable_leader_election && !flags.shadow {
        children.push(election(&options, connection.clone()));
    }
    let unopposed = !flags.enable_leader_election && !flags.shadow;
    let leadership = if unopposed { Leadership::unopposed() } else { Leadership::standing_by() };

    let mut handle = Handle::new(Arc::new(connection.open()?), Clock::default(), leadership);
    handle.gathering = GATHERING;
    #[cfg(target_os = "linux")]
    handle
        .metrics
        .register(headroom_runtime::Page::Main, prometheus::process_collector::ProcessCollector::for_self())?;
    compat::register(&handle.metrics)?;
    let supervisor = Supervisor::start(&handle, children, flags.namespace(), Some(flags.pace()));
    Ok((handle, supervisor))
}

fn election(options: &Options, connection: Connection) -> Child {
    let host = gethostname::gethostname();
    let identity = format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4());
    let lease = Key::new(&options.election_namespace, LEASE);
    headroom_runtime::election(lease, identity, LeaseTiming::default(), move || Ok(Arc::new(connection.open()?)))
        .on_own_thread()
}
