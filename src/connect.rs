//! Finds the cluster as koord-manager and kubectl do.

use anyhow::{Context, Result};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

use crate::flags::ClusterFlags;

/// In order: `--kubeconfig`, `KUBECONFIG`, the pod's service account, `~/.kube/config`.
pub async fn config(flags: &ClusterFlags) -> Result<Config> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let file = match flags.kubeconfig.as_ref().filter(|path| !path.as_os_str().is_empty()) {
        Some(path) => Kubeconfig::read_from(path),
        None if is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") && flags.context.is_none() => {
            return Config::incluster().context("cannot use the pod's service account");
        }
        None => Kubeconfig::read(),
    };
    // kube's messages already include their causes.
    let unusable = |error| anyhow::anyhow!("no usable kubeconfig ({error}); name one with --kubeconfig or KUBECONFIG");
    let options = KubeConfigOptions { context: flags.context.clone(), ..Default::default() };
    Config::from_custom_kubeconfig(file.map_err(unusable)?, &options).await.map_err(unusable)
}
