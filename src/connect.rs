//! Finds the cluster: as koord-manager does for the operator, and as kubectl does for a command.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use headroom_runtime::cluster::KubeCluster;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

use crate::flags::{ClusterFlags, Flags};

/// Compression would cost the API server more CPU than it saves the operator, which runs beside it.
pub async fn operator_config(flags: &ClusterFlags) -> Result<Config> {
    let mut config = find(flags, None).await?;
    config.disable_compression = true;
    Ok(config)
}

pub async fn for_command(flags: &Flags) -> Result<KubeCluster> {
    open(find(&flags.cluster, home_file().filter(|path| path.exists())).await?, flags)
}

/// The namespace of the kubeconfig's context, which kubectl gives to a manifest that has none.
pub fn context_namespace(flags: &Flags) -> Result<String> {
    let config = find(&flags.cluster, home_file().filter(|path| path.exists()));
    Ok(actix::System::new().block_on(config)?.default_namespace)
}

pub fn open(config: Config, flags: &Flags) -> Result<KubeCluster> {
    KubeCluster::new(config, flags.operator.deadlines()).map_err(|error| anyhow!("cannot use the credentials: {error}"))
}

fn home_file() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".kube/config"))
}

/// In order: `--kubeconfig`, `KUBECONFIG`, `before_pod`, the pod's service account, `~/.kube/config`.
async fn find(flags: &ClusterFlags, before_pod: Option<PathBuf>) -> Result<Config> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let files = match (flags.kubeconfig.clone().filter(|path| !path.as_os_str().is_empty()), variable("KUBECONFIG")) {
        (Some(path), _) => vec![path],
        (None, Some(list)) => {
            // Missing files are skipped. If all are missing, reading them gives the message.
            let (present, missing): (Vec<_>, Vec<_>) = env::split_paths(&list).partition(|path| path.exists());
            if present.is_empty() { missing } else { present }
        }
        _ if before_pod.is_none() && flags.context.is_none() && variable("KUBERNETES_SERVICE_HOST").is_some() => {
            return Config::incluster().context("cannot use the pod's service account");
        }
        _ => Vec::from_iter(home_file()),
    };
    // kube's messages already include their causes.
    let unusable = |error| anyhow!("no usable kubeconfig ({error}); name one with --kubeconfig or KUBECONFIG");
    let merged =
        files.iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?));
    let options = KubeConfigOptions { context: flags.context.clone(), ..Default::default() };
    Config::from_custom_kubeconfig(merged.map_err(unusable)?, &options).await.map_err(unusable)
}
