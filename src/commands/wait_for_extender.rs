//! `headroom wait-for-extender`. The kubelet starts a pod's next container only once a postStart hook has ended, so as
//! Headroom's hook this keeps the scheduler from placing a backlog while the extender is still syncing.

use std::{
    net::SocketAddr,
    process::ExitCode,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::flags::loopback;

const PROBE_PATIENCE: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The operator's --extender-addr
    #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
    extender_addr: SocketAddr,
    /// How long to wait at most
    #[arg(long, default_value_t = 120, value_name = "SECONDS")]
    timeout_seconds: u64,
}

/// It always succeeds: the kubelet kills a container whose hook fails.
pub fn run(args: &Args) -> ExitCode {
    let started = Instant::now();
    while let Err(error) = headroom_extender::probe(args.extender_addr, PROBE_PATIENCE) {
        if started.elapsed().as_secs() >= args.timeout_seconds {
            tracing::warn!("the extender at {} does not answer: {error}", args.extender_addr);
            break;
        }
        sleep(PROBE_INTERVAL);
    }
    ExitCode::SUCCESS
}
