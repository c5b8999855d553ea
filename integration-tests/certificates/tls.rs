//! Certificates from another issuer, and a client that looks at what a replica presents.

use std::{error::Error, net::TcpStream, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use time::{Duration, OffsetDateTime};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Leaf {
    pub certificate: String,
    pub key: String,
}

fn params(name: &str, days: i64) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    params
}

impl Authority {
    pub fn lasting(days: i64) -> Self {
        let mut params = params("issuer", days);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, days: i64) -> Leaf {
        let key = KeyPair::generate().unwrap();
        let certificate = params("127.0.0.1", days).signed_by(&key, &self.0).unwrap().pem();
        Leaf { certificate, key: key.serialize_pem() }
    }
}

pub fn der(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

/// Makes a new connection that trusts `bundle`, and gives the certificate that it was shown.
pub fn presented(port: u16, bundle: &str) -> Result<CertificateDer<'static>, Box<dyn Error + Send + Sync>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let mut connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into()?)?;
    connection.complete_io(&mut TcpStream::connect(("127.0.0.1", port))?)?;
    Ok(connection.peer_certificates().ok_or("no certificate")?[0].clone())
}
