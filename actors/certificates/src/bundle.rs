//! A certificate, its key and its CA certificates, as they are stored.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use headroom_model::Timestamp;
use rustls::{
    RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

pub type Certificate = CertificateDer<'static>;

/// PEM, byte for byte as stored, because koord-manager compares bundles that way. What is absent is empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CertBundle {
    pub ca_key: Vec<u8>,
    /// One CA certificate, or two during a CA rotation.
    pub bundle: Vec<u8>,
    pub key: Vec<u8>,
    pub chain: Vec<u8>,
}

impl CertBundle {
    /// From the keys of a Secret, or the files of a folder.
    pub fn read<E>(mut entry: impl FnMut(&str) -> Result<Vec<u8>, E>) -> Result<Self, E> {
        Ok(Self {
            ca_key: entry("ca-key.pem")?,
            bundle: entry("ca-cert.pem")?,
            key: entry("key.pem")?,
            chain: entry("cert.pem")?,
        })
    }

    pub fn entries(&self) -> [(&'static str, &[u8]); 6] {
        [
            ("ca-key.pem", &self.ca_key),
            ("ca-cert.pem", &self.bundle),
            ("key.pem", &self.key),
            ("cert.pem", &self.chain),
            ("tls.key", &self.key),
            ("tls.crt", &self.chain),
        ]
    }

    pub fn certified_key(&self) -> Result<CertifiedKey> {
        let key = PrivateKeyDer::from_pem_slice(&self.key).context("the key is not PEM")?;
        CertifiedKey::from_der(certificates(&self.chain), key, &default_provider())
            .context("the key and the certificate are not a pair")
    }

    /// Whether a client that trusts the bundle would accept this server as `name` at that time.
    pub fn check(&self, name: &str, time: Timestamp) -> Result<()> {
        self.certified_key()?;
        self.check_against(&certificates(&self.bundle), name, time)
    }

    pub fn check_against(&self, authorities: &[Certificate], name: &str, time: Timestamp) -> Result<()> {
        // Go refuses an expired CA, but webpki does not check a root's expiry.
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().filter(|ca| lasts_until(ca, time)).cloned());
        let chain = certificates(&self.chain);
        let (leaf, intermediates) = chain.split_first().context("there is no certificate")?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        let time = UnixTime::since_unix_epoch(Duration::from_secs(time.as_second().try_into()?));
        let algorithms = default_provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, time, algorithms)?;
        Ok(verify_server_name(&leaf, &ServerName::try_from(name)?)?)
    }

    /// When the certificate expires, or its longest-lived CA if that is sooner.
    pub fn expiry(&self) -> Option<Timestamp> {
        let authority = certificates(&self.bundle).iter().filter_map(expiry).max();
        certificates(&self.chain).iter().filter_map(expiry).chain(authority).min()
    }
}

/// Keys stay out of logs.
impl fmt::Debug for CertBundle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("CertBundle").field("expiry", &self.expiry()).finish_non_exhaustive()
    }
}

pub fn certificates(pem: &[u8]) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

pub fn to_pem(label: &str, der: &[u8]) -> Vec<u8> {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), unix).into_bytes()
}

pub fn bundle_of<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> Vec<u8> {
    certificates.into_iter().flat_map(|certificate| to_pem("CERTIFICATE", certificate)).collect()
}

pub fn lasts_until(certificate: &Certificate, time: Timestamp) -> bool {
    expiry(certificate).is_some_and(|expiry| expiry >= time)
}

fn expiry(certificate: &Certificate) -> Option<Timestamp> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    // "No expiry" is written as the last second of the year 9999, which a timestamp cannot hold.
    Some(Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX))
}
