//! `headroom record --prometheus`: builds a recording from cAdvisor's and kube-state-metrics' series.

mod client;
mod events;
mod queries;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use headroom_model::{Options, Timestamp};
use humantime::parse_duration;
use indicatif::ProgressBar;

use self::{
    client::{Client, Range, TooLarge},
    events::Events,
    queries::Queries,
};
use super::writer::Writer;
use crate::commands::{snapshot::parse_time, words::count};

/// Steps in one query, at first: a day at the default step. Prometheus allows 11,000.
const MAX_STEPS: usize = 288;
/// In seconds. With reports 15 minutes apart, a node would count as silent.
const STEP_RANGE: std::ops::RangeInclusive<u64> = 30..=600;
/// As long as a replay can be.
const MAX_SINCE: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "From Prometheus")]
pub struct HistoryArgs {
    /// Build the recording from this Prometheus, and contact no cluster
    #[arg(long, value_name = "URL")]
    pub prometheus: Option<String>,
    /// How far back to go
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d", requires = "prometheus")]
    since: Duration,
    /// Where to end, such as 2027-01-02T03:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "prometheus")]
    until: Option<Timestamp>,
    /// The time between a node's reports, from 30s to 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5m", requires = "prometheus")]
    step: Duration,
    /// Label matchers for every series, such as cluster="prod" where Prometheus holds several clusters
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    matchers: Option<String>,
    /// A file with a bearer token [default: the variable PROMETHEUS_TOKEN]
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    token_file: Option<PathBuf>,
    /// A file with USER:PASSWORD [default: the variable PROMETHEUS_BASIC_AUTH]
    #[arg(long, value_name = "FILE", requires = "prometheus", conflicts_with = "token_file")]
    basic_auth_file: Option<PathBuf>,
    /// The CA of an https URL, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    ca_file: Option<PathBuf>,
}

/// Returns a summary of what was recorded.
pub async fn record(
    url: &str,
    args: &HistoryArgs,
    options: &Options,
    mut writer: Writer,
    progress: &ProgressBar,
) -> Result<String> {
    ensure!(STEP_RANGE.contains(&args.step.as_secs()), "--step must be from 30s to 10m");
    ensure!((args.step..=MAX_SINCE).contains(&args.since), "--since must be from one step to 365 days");
    let (client, step) = (Client::new(url, args)?, args.step.as_secs() as i64);
    let end = args.until.unwrap_or_else(Timestamp::now).as_second().div_euclid(step) * step;
    let total = (args.since.as_secs() / step as u64) as usize + 1;
    let (mut queries, mut events) = (Queries::new(args.matchers.as_deref(), step), Events::new(&options.slo_config));
    let (mut done, mut width, mut last, mut gaps) = (0, MAX_STEPS, None, 0);
    while done < total {
        let range = Range { start: end - (total - 1 - done) as i64 * step, step, steps: width.min(total - done) };
        progress.set_message(format!("querying Prometheus: {}%", done * 100 / total));
        let nodes = match queries.fetch(&client, range).await {
            // Limits on samples and time differ between servers, so they are found by halving.
            Err(error) if error.is::<TooLarge>() && range.steps > 1 => {
                width = range.steps / 2;
                continue;
            }
            nodes => nodes?,
        };
        for index in 0..range.steps {
            let time = Timestamp::from_second(range.start + index as i64 * step)?;
            match (events.step(time, &nodes, index), last) {
                (Some(batch), _) => {
                    gaps += u64::from(batch.is_snapshot && last.is_some());
                    writer.add(&batch)?;
                    last = Some(time);
                }
                (None, Some(last)) => writer.end(last)?,
                (None, None) => {}
            }
        }
        done += range.steps;
    }
    progress.finish_and_clear();
    queries.check_found()?;
    let last = last.context(
        "no node has both a capacity and a usage; cAdvisor's series need the node's name in the label node or instance",
    )?;
    events.warn_of_unmeasured_nodes();
    let gaps = if gaps > 0 { format!(", with {}", count(gaps, "gap")) } else { String::new() };
    Ok(writer.finish(last)? + &gaps)
}
