//! One sync of the certificates: renew the stored one, put its CA in both webhook configurations, and then serve it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use headroom_model::{Key, ResourceVersion, View};
use headroom_runtime::{Handle, Page};
use serde_json::Value;
use tokio::{task::spawn_blocking, time::Instant};

use crate::{
    Resolver,
    bundle::{CertBundle, certificates},
    configuration::WebhookEndpoint,
    files,
    renewal::{CLOCK_SKEW, PROPAGATION, RenewalInputs},
    store::CertStore,
    views::Configuration,
};

/// How often files are read again. The Secret and the configurations are watched.
const POLL: Duration = Duration::from_secs(5);
const EXPIRY_CHECK: Duration = Duration::from_secs(60);

pub struct CertSync {
    handle: Handle,
    endpoint: WebhookEndpoint,
    cert_store: CertStore,
    /// The certificate that the webhook server is serving.
    presented: Option<CertBundle>,
    /// What both configurations were last seen to trust, and since when.
    trusted: Option<(CertBundle, Instant)>,
    /// By kind, the last patch and the resource version after it. If the API server drops some of the patch's fields,
    /// this stops it from being sent again and again.
    patched: BTreeMap<&'static str, (Value, Option<ResourceVersion>)>,
    pub writes: u64,
}

impl CertSync {
    pub fn new(handle: Handle, endpoint: WebhookEndpoint, cert_store: CertStore) -> Self {
        Self { handle, endpoint, cert_store, presented: None, trusted: None, patched: BTreeMap::new(), writes: 0 }
    }

    pub fn is_serving(&self) -> bool {
        self.presented.is_some()
    }

    /// How long to wait for the next sync, if nothing changes.
    pub fn next_sync(&self) -> Duration {
        let usual = if matches!(self.cert_store, CertStore::Secret(_)) { EXPIRY_CHECK } else { POLL };
        let is_propagating = self.trusted.as_ref().is_some_and(|(_, since)| since.elapsed() < 2 * PROPAGATION);
        if is_propagating { Duration::from_secs(1) } else { usual }
    }

    /// Returns false if it conflicted with another replica's write, and should be run again.
    pub async fn run(&mut self) -> Result<bool> {
        // If the renewal fails, keep serving the stored certificate while it is valid.
        let renewed = self.renew().await;
        let certs = self.cert_store.read(&self.handle).await?.certs;
        if let Err(unusable) = self.check(&certs) {
            return renewed.and(Err(unusable));
        }
        let options = self.endpoint.options.clone();
        let mutating = self.configure::<true>(&options.mutating_configuration, &certs).await;
        let validating = self.configure::<false>(&options.validating_configuration, &certs).await;
        if let (Err(first), Err(second)) = (&mutating, &validating) {
            bail!("{first:#}; {second:#}");
        }
        let trusted = mutating? & validating?;
        if trusted {
            self.present(certs).await?;
        }
        renewed.map(|()| trusted)
    }

    fn trusted_for(&self, certs: &CertBundle) -> Duration {
        let trusted = self.trusted.as_ref().filter(|(trusted, _)| trusted == certs);
        trusted.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    fn check(&self, certs: &CertBundle) -> Result<()> {
        let (name, now) = (self.endpoint.name(), self.handle.clock.now());
        let checked = match self.cert_store {
            // With no ca.crt the chain cannot be verified, so check only that the key matches the certificate.
            CertStore::Mounted(_) if certs.bundle.is_empty() => certs.certified_key().map(drop),
            _ => certs.check(&name, now + CLOCK_SKEW),
        };
        checked.with_context(|| format!("the certificate is not valid for {name}"))
    }

    async fn renew(&mut self) -> Result<()> {
        if matches!(self.cert_store, CertStore::Mounted(_)) {
            return Ok(());
        }
        let stored_certs = self.cert_store.read(&self.handle).await?;
        let (stored, presented, name) = (stored_certs.certs.clone(), self.presented.clone(), self.endpoint.name());
        let (trusted_for, now) = (self.trusted_for(&stored), self.handle.clock.now());
        let decide = move || {
            RenewalInputs { stored: &stored, presented: presented.as_ref(), trusted_for, name: &name, now }.renewal()
        };
        let Some((certs, step)) = spawn_blocking(decide).await?? else { return Ok(()) };
        self.writes += 1;
        if self.cert_store.replace(&stored_certs, certs, &self.handle).await? {
            tracing::info!(name = self.endpoint.name(), "{step}");
        }
        Ok(())
    }

    /// Returns whether the configuration now trusts `certs`.
    async fn configure<const MUTATING: bool>(&mut self, key: &Key, certs: &CertBundle) -> Result<bool> {
        let (kind, store) = (Configuration::<MUTATING>::KIND, self.handle.store::<Configuration<MUTATING>>());
        let stored = store.stored(key.as_str()).with_context(|| format!("the {kind} {key} does not exist"))?;
        let Some(patch) = stored.view.patch(&self.endpoint, self.cert_store.trust(certs)) else { return Ok(true) };
        if self.patched.get(kind.name).is_some_and(|(last, version)| (last, *version) == (&patch, Some(stored.version)))
        {
            return Ok(true);
        }
        if self.cert_store.has_replaced(certs, &self.handle).await? {
            return Ok(false);
        }
        if let Err(error) = stored.view.saved_template() {
            tracing::warn!(%kind, %key, %error, "the annotation template is unreadable; keeping the current webhooks");
        }
        self.writes += 1;
        let reply = self.handle.write_if_unchanged(key, Some(&stored), patch.clone()).await;
        let Some(reply) = reply.with_context(|| format!("cannot write the {kind} {key}"))? else { return Ok(false) };
        self.patched.insert(kind.name, (patch, headroom_model::identify(reply.encoding, &reply.bytes)?.version));
        tracing::info!(%kind, %key, "updated the webhooks");
        Ok(true)
    }

    async fn present(&mut self, certs: CertBundle) -> Result<()> {
        if self.trusted.as_ref().is_none_or(|(trusted, _)| *trusted != certs) {
            self.trusted = Some((certs.clone(), Instant::now()));
        }
        if self.presented.as_ref() == Some(&certs) || self.awaits_ca_propagation(&certs) {
            return Ok(());
        }
        self.handle.shared::<Resolver>().install(certs.certified_key()?);
        if let Some(expiry) = certs.expiry() {
            let (name, help) =
                ("headroom_certificate_expiry_timestamp_seconds", "When the webhooks' certificate expires.");
            let gauge = self.handle.metrics.gauge(Page::Main, name, help, &[]);
            gauge.with_label_values::<&str>(&[]).set(expiry.as_second() as f64);
            tracing::info!(%expiry, "serving the certificate");
        }
        self.presented = Some(certs.clone());
        if !matches!(self.cert_store, CertStore::Mounted(_)) {
            // We serve from memory, so a read-only filesystem costs only these copies.
            let folder = self.endpoint.options.cert_dir.clone();
            let expected = matches!(self.cert_store, CertStore::Files(_)).then(|| certs.clone());
            if let Err(error) = spawn_blocking(move || files::write(&folder, &certs, expected.as_ref())).await? {
                tracing::warn!(error = format!("{error:#}"), "cannot copy the certificate to files");
            }
        }
        Ok(())
    }

    /// Whether to delay serving a mounted certificate from a new CA, until the API servers have the new `caBundle`.
    fn awaits_ca_propagation(&self, certs: &CertBundle) -> bool {
        let (name, now) = (self.endpoint.name(), self.handle.clock.now());
        let has_new_authority = |old: &CertBundle| {
            self.check(old).is_ok() && certs.check_against(&certificates(&old.bundle), &name, now).is_err()
        };
        matches!(self.cert_store, CertStore::Mounted(_))
            && self.trusted_for(certs) < PROPAGATION
            && self.presented.as_ref().is_some_and(has_new_authority)
    }
}
