//! The certificate that the webhook server presents.

use std::sync::Arc;

use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

/// Shared as `handle.shared::<Resolver>()`. A renewal applies from the next handshake on, and breaks no connection.
#[derive(Clone, Debug, Default)]
pub struct Resolver(Arc<RwLock<Option<Arc<CertifiedKey>>>>);

impl Resolver {
    pub fn install(&self, certificate: CertifiedKey) {
        *self.0.write() = Some(Arc::new(certificate));
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}
