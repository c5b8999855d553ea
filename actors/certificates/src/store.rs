//! Where the certificates are stored: in a Secret, in files that Headroom writes, or in mounted files.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use headroom_model::{Key, options::WebhookOptions};
use headroom_runtime::{Handle, Stored};
use serde_json::{Map, Value, json};
use tokio::task::spawn_blocking;

use crate::{bundle::CertBundle, configuration::CaBundlePolicy, files, views::Secret};

#[derive(Clone)]
pub enum CertStore {
    Secret(Key),
    Files(PathBuf),
    /// Something else issues and renews it.
    Mounted(PathBuf),
}

pub struct StoredCerts {
    pub certs: CertBundle,
    secret: Option<Stored<Secret>>,
}

impl CertStore {
    pub fn chosen_by(options: &WebhookOptions) -> Self {
        let default = if options.host.is_some() { "fs" } else { "secret" };
        match options.cert_writer.as_deref().unwrap_or(default).trim().to_lowercase().as_str() {
            "fs" => Self::Files(options.cert_dir.clone()),
            "external" => Self::Mounted(options.cert_dir.clone()),
            "secret" => Self::Secret(options.secret.clone()),
            other => {
                tracing::warn!(value = other, "WEBHOOK_CERT_WRITER is not secret, fs or external; using the Secret");
                Self::Secret(options.secret.clone())
            }
        }
    }

    pub fn trust<'a>(&self, certs: &'a CertBundle) -> CaBundlePolicy<'a> {
        if matches!(self, Self::Secret(_)) {
            CaBundlePolicy::Replace(&certs.bundle)
        } else {
            CaBundlePolicy::Append(&certs.bundle)
        }
    }

    pub async fn read(&self, handle: &Handle) -> Result<StoredCerts> {
        let certs = match self.clone() {
            Self::Secret(key) => {
                let secret = handle.store::<Secret>().stored(key.as_str());
                return Ok(StoredCerts {
                    certs: secret.as_ref().map(|secret| secret.view.0.clone()).unwrap_or_default(),
                    secret,
                });
            }
            Self::Files(folder) => spawn_blocking(move || files::read(&folder)),
            Self::Mounted(folder) => spawn_blocking(move || files::read_mounted(&folder)),
        };
        Ok(StoredCerts { certs: certs.await??, secret: None })
    }

    /// Whether the stored certificates are no longer `certs`. It reads live, since the Secret's watch can lag behind
    /// those of the webhook configurations.
    pub async fn has_replaced(&self, certs: &CertBundle, handle: &Handle) -> Result<bool> {
        if let Self::Secret(key) = self {
            let secrets = handle.store::<Secret>();
            handle.refresh(&secrets, key).await.with_context(|| format!("cannot read the Secret {key}"))?;
        }
        Ok(self.read(handle).await?.certs != *certs)
    }

    /// A conditional write. Returns false if another replica wrote first, whose certificates are then used.
    pub async fn replace(&self, stored_certs: &StoredCerts, certs: CertBundle, handle: &Handle) -> Result<bool> {
        let key = match self.clone() {
            Self::Secret(key) => key,
            Self::Files(folder) => {
                let expected = stored_certs.certs.clone();
                return spawn_blocking(move || files::write(&folder, &certs, Some(&expected))).await?;
            }
            Self::Mounted(folder) => bail!("the certificate in {folder:?} is not ours to replace"),
        };
        let encode = |(name, content): (&str, &[u8])| (name.to_owned(), Value::from(BASE64_STANDARD.encode(content)));
        let data: Map<_, _> = certs.entries().into_iter().map(encode).collect();
        match handle.write_if_unchanged(&key, stored_certs.secret.as_ref(), json!({"data": data})).await {
            Err(error) if error.is(403) && stored_certs.secret.is_none() => bail!(
                "the Secret {key} is missing and cannot be created; with Headroom's chart, `helm upgrade` restores it: {error}"
            ),
            reply => Ok(reply.with_context(|| format!("cannot write the Secret {key}"))?.is_some()),
        }
    }
}
