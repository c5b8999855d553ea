//! Range queries to Prometheus' HTTP API, through kube's client, which does TLS and authentication.

use std::{collections::BTreeMap, env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;

use super::HistoryArgs;

/// Longer than Prometheus' own default of two minutes, so that its error arrives first.
const TIMEOUT: Duration = Duration::from_secs(150);
const MAX_REPLY_BYTES: usize = 256 << 20;

/// Times in seconds, from `start` on and `step` apart.
#[derive(Clone, Copy)]
pub struct Range {
    pub start: i64,
    pub step: i64,
    pub steps: usize,
}

pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// One for each step of the range.
    pub values: Vec<Option<f64>>,
}

/// A failure that a shorter range may avoid.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TooLarge(String);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply<'a> {
    error: String,
    warnings: Vec<String>,
    #[serde(borrow)]
    data: Option<Matrix<'a>>,
}

#[derive(Deserialize)]
struct Matrix<'a> {
    #[serde(borrow)]
    result: Vec<Row<'a>>,
}

#[derive(Deserialize)]
struct Row<'a> {
    metric: BTreeMap<String, String>,
    #[serde(borrow)]
    values: Vec<(f64, &'a str)>,
}

pub struct Client(kube::Client);

impl Client {
    /// No error quotes the URL or a credential.
    pub fn new(url: &str, args: &HistoryArgs) -> Result<Self> {
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.context("--prometheus takes a URL that starts with http:// or https://")?;
        let has_secret = url.query().is_some() || url.authority().is_some_and(|it| it.as_str().contains('@'));
        ensure!(!has_secret, "the URL may have no user, password or query; use --basic-auth-file or --token-file");
        let mut config = kube::Config::new(url);
        config.default_retry = false;
        let has_file = args.token_file.is_some() || args.basic_auth_file.is_some();
        let secret = |file: &Option<PathBuf>, variable| match file {
            Some(file) => fs::read_to_string(file).map(Some).with_context(|| format!("cannot read {}", file.display())),
            None => Ok(env::var(variable).ok().filter(|value| !has_file && !value.is_empty())),
        };
        match (secret(&args.token_file, "PROMETHEUS_TOKEN")?, secret(&args.basic_auth_file, "PROMETHEUS_BASIC_AUTH")?) {
            (Some(_), Some(_)) => bail!("set PROMETHEUS_TOKEN or PROMETHEUS_BASIC_AUTH, but not both"),
            (Some(token), None) => config.auth_info.token = Some(first_line(&token).trim().into()),
            (None, Some(basic)) => {
                let (user, password) =
                    first_line(&basic).split_once(':').context("basic auth must be USER:PASSWORD")?;
                (config.auth_info.username, config.auth_info.password) = (Some(user.into()), Some(password.into()));
            }
            (None, None) => {}
        }
        if let Some(file) = &args.ca_file {
            let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let certificates = certificates.with_context(|| format!("cannot read {}", file.display()))?;
            ensure!(!certificates.is_empty(), "{} has no PEM certificate", file.display());
            config.root_cert = Some(certificates.iter().map(|certificate| certificate.to_vec()).collect());
        }
        kube::Client::try_from(config).map(Self).map_err(|error| anyhow!("cannot set up the connection: {error}"))
    }

    pub async fn query(&self, query: &str, Range { start, step, steps }: Range) -> Result<Vec<Series>> {
        let times = [("start", start), ("end", start + (steps as i64 - 1) * step), ("step", step)];
        let mut parameters = form_urlencoded::Serializer::new(String::new());
        parameters.append_pair("query", query).extend_pairs(times.map(|(name, time)| (name, time.to_string())));
        let reply =
            tokio::time::timeout(TIMEOUT, self.get(format!("/api/v1/query_range?{}", parameters.finish()))).await;
        let (status, body) =
            reply.with_context(|| format!("Prometheus did not answer in {}s", TIMEOUT.as_secs()))??;
        let Reply { error, warnings, data } = serde_json::from_slice(&body).unwrap_or_default();
        let failure = || format!("Prometheus answered {status}{}{error}", if error.is_empty() { "" } else { ": " });
        let matrix = match status.as_u16() {
            200 => data.context("the reply is not from Prometheus' query API; check the URL")?,
            401 | 403 => bail!("{}; give credentials with --token-file or --basic-auth-file", failure()),
            // Too many samples, or a timeout in Prometheus or in a proxy.
            422 | 503 | 504 => return Err(TooLarge(failure()).into()),
            _ => bail!("{}", failure()),
        };
        warnings.iter().for_each(|warning| tracing::warn!("Prometheus warns: {warning}"));
        let series = |Row { metric, values: points }| {
            let mut values = vec![None; steps];
            for (time, value) in points {
                let index = usize::try_from((time.round() as i64).saturating_sub(start).div_euclid(step));
                if let Some(slot) = index.ok().and_then(|index| values.get_mut(index)) {
                    *slot = value.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
                }
            }
            Series { labels: metric, values }
        };
        Ok(matrix.result.into_iter().map(series).collect())
    }

    async fn get(&self, path: String) -> Result<(StatusCode, bytes::Bytes)> {
        let reply = self.0.send(Request::get(path).body(kube::client::Body::empty())?).await;
        // kube's messages repeat their causes, and the innermost is the useful one.
        let reply = reply.map_err(|error| anyhow!("cannot reach Prometheus: {}", anyhow!(error).root_cause()))?;
        let status = reply.status();
        match Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await {
            Ok(body) => Ok((status, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(TooLarge(format!("Prometheus' reply is larger than {} MiB", MAX_REPLY_BYTES >> 20)).into())
            }
            Err(error) => bail!("cannot read Prometheus' reply: {error}"),
        }
    }
}

/// Without the byte order mark and the line ending that an editor may add.
fn first_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default()
}
