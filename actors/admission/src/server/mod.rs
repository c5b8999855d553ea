//! The HTTPS server: one thread that receives and handles reviews.

mod body;
mod endpoint;
mod reply;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use actix_web::{App, HttpResponse, HttpServer, dev::ServerHandle, web};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};
use headroom_model::gates::Gates;
use headroom_runtime::Metrics;
use rustls::{ServerConfig, server::ResolvesServerCert};
use serde_json::Value;

use self::{body::BodyLimits, endpoint::Endpoint};
use crate::{Request, Route, Verdict};

/// Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 1024;
/// Longer than the API server's 90 seconds, so that it never sends into a connection that we are closing.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// What an HTTP/2 connection may send ahead of our reading it.
const WINDOW: u32 = 128 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;
const MAX_STREAMS: u32 = 250;
const FINISH_SECONDS: u64 = 1;

/// The rules behind the server.
pub trait Handler: Send + Sync + 'static {
    fn review(&self, route: &Route, request: &Request<'_>) -> impl Future<Output = Verdict>;

    fn quota_summary(&self) -> Value;
}

/// Only loopback if `host`, the name by which the API server calls us, is loopback. Otherwise every address.
pub fn listen_addresses(host: Option<&str>, port: u16) -> Vec<SocketAddr> {
    let host = host.unwrap_or_default().trim_matches(['[', ']']);
    let addresses = match host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => vec![address],
        _ if host.eq_ignore_ascii_case("localhost") => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        // The first takes both families where IPv6 exists, and one that binds is enough.
        _ => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
    };
    addresses.into_iter().map(|address: IpAddr| SocketAddr::new(address, port)).collect()
}

/// Dropping it closes the port and every connection.
pub struct Listening {
    pub address: SocketAddr,
    handle: ServerHandle,
    is_draining: Arc<AtomicBool>,
    ended: Shared<LocalBoxFuture<'static, ()>>,
}

impl Listening {
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone()
    }

    /// From now on, each HTTP/1.1 reply asks the client to close its connection.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    /// Closes the port, and ends once the reviews under way are answered.
    pub fn finish(&self) {
        // The command is sent by the call; the future only tells when it is done.
        drop(self.handle.stop(true));
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        drop(self.handle.stop(false));
    }
}

/// Starts the server. It needs an actix system. `read_timeout` is how long a client may take over each part of a request.
pub fn listen<H: Handler>(
    handler: Arc<H>,
    gates: Gates,
    metrics: &Metrics,
    addresses: &[SocketAddr],
    certificate: Arc<dyn ResolvesServerCert>,
    read_timeout: Duration,
) -> io::Result<Listening> {
    let (limits, is_draining) = (Arc::new(BodyLimits::new(read_timeout)), Arc::<AtomicBool>::default());
    let endpoint =
        |route| Arc::new(Endpoint::new(route, handler.clone(), limits.clone(), is_draining.clone(), metrics));
    let endpoints: Vec<_> = Route::served(gates).map(endpoint).collect();
    let app = move || {
        let handler = handler.clone();
        let app = endpoints.iter().cloned().fold(App::new(), |app, endpoint| {
            let path = endpoint.route.path;
            app.route(path, web::to(move |head, payload| endpoint.clone().serve(head, payload)))
        });
        app.route("/healthz", web::to(HttpResponse::Ok))
            .route("/elasticQuota", web::to(move || std::future::ready(web::Json(handler.quota_summary()))))
    };
    let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    let server = HttpServer::new(app)
        .workers(1)
        .disable_signals()
        .tcp_nodelay(true)
        .max_connections(MAX_CONNECTIONS)
        .keep_alive(KEEP_ALIVE)
        .tls_handshake_timeout(read_timeout)
        .client_request_timeout(read_timeout)
        .h2_initial_window_size(WINDOW)
        .h2_initial_connection_window_size(WINDOW)
        .h2_max_header_list_size(MAX_HEADER_BYTES)
        .h2_max_concurrent_streams(MAX_STREAMS)
        .shutdown_timeout(FINISH_SECONDS)
        .bind_rustls_0_23(addresses, tls)?;
    let address = server.addrs().first().copied().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let server = server.run();
    let handle = server.handle();
    // A task of its own, so that it can still obey a stop when its owner has died.
    let task = actix::spawn(server).map(|ended| match ended.map_err(io::Error::other).flatten() {
        Ok(()) => {}
        Err(error) => tracing::error!(%error, "the webhook server failed"),
    });
    Ok(Listening { address, handle, is_draining, ended: task.boxed_local().shared() })
}
