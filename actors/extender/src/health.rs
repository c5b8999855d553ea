//! Whether the extender answers, for the liveness probe and for the hook that holds back the scheduler's start.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{Arc, OnceLock},
    time::Duration,
};

use actix_web::web;
use headroom_runtime::Handle;
use tokio::{sync::oneshot, time::timeout};

use crate::NAME;

/// The address of this process's extender, once it has listened.
#[derive(Clone, Default)]
pub struct Served(pub Arc<OnceLock<SocketAddr>>);

/// Asks the extender's server for `/healthz`. It blocks for at most `patience` to connect, and again for each read.
pub fn probe(address: SocketAddr, patience: Duration) -> io::Result<()> {
    const OK: [u8; 12] = *b"HTTP/1.1 200";
    let (mut stream, mut status) = (TcpStream::connect_timeout(&address, patience)?, [0; OK.len()]);
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    // Unix reports a read's timeout as WouldBlock.
    let as_timeout =
        |error: io::Error| if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error };
    stream.read_exact(&mut status).map_err(as_timeout)?;
    if status == OK { Ok(()) } else { Err(io::Error::other("the answer is not HTTP 200")) }
}

/// Fails if the extender's server or its actor hangs. An extender that is off, syncing or restarting passes.
pub async fn check_health(handle: &Handle, patience: Duration) -> Result<(), &'static str> {
    let (Some(&address), Some(supervisor)) = (handle.shared::<Served>().0.get(), handle.supervisor()) else {
        return Ok(());
    };
    let actor = timeout(patience, async {
        // The sender is dropped once the actor has run the closure, and also if the actor is not running.
        let (sender, dropped) = oneshot::channel::<()>();
        supervisor.run_in(NAME, move || drop(sender)).await;
        dropped.await.ok();
    });
    match tokio::join!(web::block(move || probe(address, patience)), actor) {
        (Ok(Err(error)), _) if error.kind() == ErrorKind::TimedOut => Err("the extender's server does not answer"),
        (_, Err(_)) => Err("the extender's actor does not answer"),
        _ => Ok(()),
    }
}
