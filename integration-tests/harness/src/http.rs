//! A blocking HTTP client.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit, setrlimit};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    pub code: u16,
    pub body: String,
    /// Whether it has `Connection: close`.
    pub closes: bool,
}

#[derive(Clone)]
pub struct Client(ureq::Agent);

impl Client {
    /// For plain HTTP. It keeps no connection, since a server may close an idle one just as it is reused.
    pub fn plain() -> Self {
        Self::with_roots(&[], 0)
    }

    /// For plain HTTP on one connection, for calls that follow each other at once.
    pub fn keeping_alive() -> Self {
        Self::with_roots(&[], 1)
    }

    /// For HTTPS to a server whose certificate `ca_pem` signed.
    pub fn trusting(ca_pem: &str) -> Self {
        Self::with_roots(&[Certificate::from_pem(ca_pem.as_bytes()).expect("the CA is a PEM certificate")], 64)
    }

    /// Raises this process's limit on open files, which is often 1,024, for a test that holds many connections.
    pub fn allow_open_files(count: u64) {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.current.map(|current| current.max(count));
        setrlimit(Resource::Nofile, limit)
            .unwrap_or_else(|error| panic!("`ulimit -Hn` must be {count} or more: {error}"));
    }

    fn with_roots(roots: &[Certificate<'static>], idle: usize) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(roots))
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .user_agent("harness")
            .http_status_as_error(false)
            .max_idle_connections(idle)
            .max_idle_connections_per_host(idle)
            .timeout_recv_response(Some(Duration::from_secs(120)));
        Self(config.build().new_agent())
    }

    /// An error means that no reply came; a reply may have any status.
    pub fn send(&self, method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Reply, ureq::Error> {
        let request = ureq::http::Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = match body {
            [] => self.0.run(request.body(())?)?,
            _ => self.0.run(request.body(body)?)?,
        };
        let closes = response.headers().get("connection").is_some_and(|value| value == "close");
        Ok(Reply {
            closes,
            code: response.status().as_u16(),
            body: response.body_mut().with_config().read_to_string()?,
        })
    }

    pub fn get(&self, url: &str) -> Result<Reply, ureq::Error> {
        self.send("GET", url, &[], &[])
    }
}
