//! Making keys and certificates, in the forms that koord-manager makes and accepts.

use anyhow::{Context, Result};
use headroom_model::Timestamp;
use jiff::SignedDuration;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_RSA_SHA256, RsaKeySize,
};
use time::OffsetDateTime;
use x509_parser::der_parser::parse_der;

use crate::bundle::{CertBundle, Certificate, bundle_of, certificates, lasts_until, to_pem};

pub const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

const LIFETIME: SignedDuration = days(3650);
/// For an API server whose clock is behind ours.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

/// An authority whose key we hold.
pub struct Authority {
    pub certificate: Certificate,
    key: KeyPair,
}

impl Authority {
    /// The authority in the bundle that the stored CA key belongs to.
    pub fn of(certs: &CertBundle) -> Option<Self> {
        let key = KeyPair::from_pem(str::from_utf8(&certs.ca_key).ok()?).ok()?;
        let certificate = certificates(&certs.bundle).into_iter().find(|certificate| {
            x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
                parsed.is_ca() && *parsed.public_key().subject_public_key.data == *key.public_key_raw()
            })
        })?;
        Some(Self { certificate, key })
    }
}

/// With a new authority to sign from now on. The earlier ones stay trusted, and the certificate stays.
pub fn with_new_authority(certs: &CertBundle, now: Timestamp) -> Result<CertBundle> {
    let mut params = params("webhook-cert-ca", &[], now)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let (key, ca_key) = new_key()?;
    let authority = params.self_signed(&key)?;
    let earlier = certificates(&certs.bundle);
    let earlier = earlier.iter().filter(|certificate| lasts_until(certificate, now));
    Ok(CertBundle { ca_key, bundle: bundle_of([authority.der()].into_iter().chain(earlier)), ..certs.clone() })
}

pub fn with_new_certificate(certs: &CertBundle, name: &str, now: Timestamp) -> Result<CertBundle> {
    let authority = Authority::of(certs).context("the CA key belongs to no CA in the bundle")?;
    // A koord-manager replica calls itself as localhost to become ready.
    let mut params = params(name, &["localhost", name], now)?;
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    params.use_authority_key_identifier_extension = true;
    let (pair, key) = new_key()?;
    let certificate = params.signed_by(&pair, &Issuer::from_ca_cert_der(&authority.certificate, authority.key)?)?;
    Ok(CertBundle { key, chain: bundle_of([certificate.der()]), ..certs.clone() })
}

fn params(common_name: &str, names: &[&str], now: Timestamp) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::from_unix_timestamp((now - BACKDATING).as_second())?;
    params.not_after = OffsetDateTime::from_unix_timestamp((now + LIFETIME).as_second())?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    Ok(params)
}

/// The key, and its PKCS#1 form: the third field of the PKCS#8 that rcgen gives.
fn new_key() -> Result<(KeyPair, Vec<u8>)> {
    let key = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?;
    let (_, pkcs8) = parse_der(key.serialized_der())?;
    let pkcs1 = pkcs8.as_sequence()?.get(2).context("a PKCS#8 key has three fields")?.as_slice()?;
    let pem = to_pem("RSA PRIVATE KEY", pkcs1);
    Ok((key, pem))
}
