//! One round of keeping: renew what is stored, have both configurations trust it, and then present it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use headroom_model::{Key, ResourceVersion, View};
use headroom_runtime::{Handle, Page};
use serde_json::Value;
use tokio::{task::spawn_blocking, time::Instant};

use crate::{
    Resolver,
    configuration::Serving,
    files,
    material::{CertBundle, certificates},
    renewal::{CLOCK_SKEW, RenewalInputs, SPREAD},
    vault::CertStore,
    views::Configuration,
};

/// How often files are read again. The Secret and the configurations are watched.
const POLL: Duration = Duration::from_secs(5);
const LOOK_AT_THE_DATE: Duration = Duration::from_secs(60);

pub struct Rounds {
    handle: Handle,
    serving: Serving,
    vault: CertStore,
    presented: Option<CertBundle>,
    /// What both configurations were last seen to trust, and since when.
    trusted: Option<(CertBundle, Instant)>,
    /// By kind, the last patch and the version that it led to. A server that drops part of it gets it only once.
    patched: BTreeMap<&'static str, (Value, Option<ResourceVersion>)>,
    pub writes: u64,
}

impl Rounds {
    pub fn new(handle: Handle, serving: Serving, vault: CertStore) -> Self {
        Self { handle, serving, vault, presented: None, trusted: None, patched: BTreeMap::new(), writes: 0 }
    }

    pub fn is_presenting(&self) -> bool {
        self.presented.is_some()
    }

    /// How long to wait for the next round, if nothing changes.
    pub fn rest(&self) -> Duration {
        let usual = if matches!(self.vault, CertStore::Secret(_)) { LOOK_AT_THE_DATE } else { POLL };
        let spreading = self.trusted.as_ref().is_some_and(|(_, since)| since.elapsed() < 2 * SPREAD);
        if spreading { Duration::from_secs(1) } else { usual }
    }

    /// Tells whether it got to the end. If not, it met another replica's write, and should be run again.
    pub async fn run(&mut self) -> Result<bool> {
        // A renewal that cannot be stored is no reason to stop serving what is still good.
        let renewed = self.renew().await;
        let material = self.vault.read(&self.handle).await?.material;
        if let Err(unusable) = self.check(&material) {
            return renewed.and(Err(unusable));
        }
        let options = self.serving.options.clone();
        let mutating = self.configure::<true>(&options.mutating_configuration, &material).await;
        let validating = self.configure::<false>(&options.validating_configuration, &material).await;
        if let (Err(first), Err(second)) = (&mutating, &validating) {
            bail!("{first:#}; {second:#}");
        }
        let trusted = mutating? & validating?;
        if trusted {
            self.present(material).await?;
        }
        renewed.map(|()| trusted)
    }

    fn trusted_for(&self, material: &CertBundle) -> Duration {
        let trusted = self.trusted.as_ref().filter(|(trusted, _)| trusted == material);
        trusted.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    fn check(&self, material: &CertBundle) -> Result<()> {
        let (name, now) = (self.serving.name(), self.handle.clock.now());
        let checked = match self.vault {
            // With no ca.crt, only the API server knows whom it trusts.
            CertStore::Mounted(_) if material.bundle.is_empty() => material.certified_key().map(drop),
            _ => material.check(&name, now + CLOCK_SKEW),
        };
        checked.with_context(|| format!("the certificate is no good for {name}"))
    }

    async fn renew(&mut self) -> Result<()> {
        if matches!(self.vault, CertStore::Mounted(_)) {
            return Ok(());
        }
        let kept = self.vault.read(&self.handle).await?;
        let (stored, presented, name) = (kept.material.clone(), self.presented.clone(), self.serving.name());
        let (trusted_for, now) = (self.trusted_for(&stored), self.handle.clock.now());
        let decide = move || {
            RenewalInputs { stored: &stored, presented: presented.as_ref(), trusted_for, name: &name, now }.renewal()
        };
        let Some((material, step)) = spawn_blocking(decide).await?? else { return Ok(()) };
        self.writes += 1;
        if self.vault.replace(&kept, material, &self.handle).await? {
            tracing::info!(name = self.serving.name(), "{step}");
        }
        Ok(())
    }

    /// Tells whether the configuration now trusts `material`.
    async fn configure<const MUTATING: bool>(&mut self, key: &Key, material: &CertBundle) -> Result<bool> {
        let (kind, store) = (Configuration::<MUTATING>::KIND, self.handle.store::<Configuration<MUTATING>>());
        let stored = store.stored(key.as_str()).with_context(|| format!("the {kind} {key} does not exist"))?;
        let Some(patch) = stored.view.patch(&self.serving, self.vault.trust(material)) else { return Ok(true) };
        if self.patched.get(kind.name).is_some_and(|(last, version)| (last, *version) == (&patch, Some(stored.version)))
        {
            return Ok(true);
        }
        if self.vault.has_replaced(material, &self.handle).await? {
            return Ok(false);
        }
        if let Err(error) = stored.view.saved_template() {
            tracing::warn!(%kind, %key, %error, "the annotation template is unreadable; keeping the present webhooks");
        }
        self.writes += 1;
        let reply = self.handle.write_if_unchanged(key, Some(&stored), patch.clone()).await;
        let Some(reply) = reply.with_context(|| format!("cannot write the {kind} {key}"))? else { return Ok(false) };
        self.patched.insert(kind.name, (patch, headroom_model::identify(reply.encoding, &reply.bytes)?.version));
        tracing::info!(%kind, %key, "updated the webhooks");
        Ok(true)
    }

    async fn present(&mut self, material: CertBundle) -> Result<()> {
        if self.trusted.as_ref().is_none_or(|(trusted, _)| *trusted != material) {
            self.trusted = Some((material.clone(), Instant::now()));
        }
        if self.presented.as_ref() == Some(&material) || self.is_too_early_for(&material) {
            return Ok(());
        }
        self.handle.shared::<Resolver>().install(material.certified_key()?);
        if let Some(expiry) = material.expiry() {
            let (name, help) =
                ("headroom_certificate_expiry_timestamp_seconds", "When the webhooks' certificate ends.");
            let gauge = self.handle.metrics.gauge(Page::Main, name, help, &[]);
            gauge.with_label_values::<&str>(&[]).set(expiry.as_second() as f64);
            tracing::info!(%expiry, "presenting the certificate");
        }
        self.presented = Some(material.clone());
        if !matches!(self.vault, CertStore::Mounted(_)) {
            // We serve from memory, so a read-only filesystem costs only these copies.
            let folder = self.serving.options.cert_dir.clone();
            let expected = matches!(self.vault, CertStore::Files(_)).then(|| material.clone());
            if let Err(error) = spawn_blocking(move || files::write(&folder, &material, expected.as_ref())).await? {
                tracing::warn!(error = format!("{error:#}"), "cannot copy the certificate to files");
            }
        }
        Ok(())
    }

    /// A mounted certificate arrives together with its new CA, of which the API servers have yet to learn.
    fn is_too_early_for(&self, material: &CertBundle) -> bool {
        let (name, now) = (self.serving.name(), self.handle.clock.now());
        let has_new_authority = |old: &CertBundle| {
            self.check(old).is_ok() && material.check_against(&certificates(&old.bundle), &name, now).is_err()
        };
        matches!(self.vault, CertStore::Mounted(_))
            && self.trusted_for(material) < SPREAD
            && self.presented.as_ref().is_some_and(has_new_authority)
    }
}
