//! Headroom beside a peer, as black boxes on a real control plane with a generated fleet.
#![expect(clippy::print_stderr, clippy::print_stdout, reason = "a panic on a closed stream is harmless in a test tool")]

mod day;
mod figures;
mod fleet;
mod phases;
mod recording;
mod session;
mod store;
mod tenfold;
mod usage;

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, Parser};
use headroom_harness::isolation;
use headroom_harness::tools::tool;

use crate::figures::Results;
use crate::fleet::Fleet;
use crate::phases::{Phase, Pods, Programs};

#[derive(Parser)]
#[command(about = "Measures managers on a generated fleet")]
enum Bench {
    /// Run managers on the fleet, one after the other, and print their figures side by side
    Run(Run),
    /// Compare Headroom's bursts with Koordinator's, by turns
    Bursts {
        #[command(flatten)]
        size: Size,
        /// Headroom's binary
        #[arg(long, value_parser = binary)]
        headroom: PathBuf,
        /// koord-manager's binary
        #[arg(long, value_parser = binary)]
        peer: PathBuf,
        /// koord-scheduler's binary
        #[arg(long, value_parser = binary)]
        peer_scheduler: PathBuf,
        /// How many bursts each of the two places. Their pods stay
        #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=20))]
        rounds: u32,
        #[arg(long, value_enum, default_value_t = Pods::Plain)]
        pods: Pods,
    },
    /// Only fill the fleet's store, which `run` otherwise does on first use
    Fill(Size),
    /// Print the fleet as a recording, for timing `headroom replay`
    Record {
        #[command(flatten)]
        size: Size,
        /// Seconds of steady load to follow the fleet with
        #[arg(long, default_value_t = 0)]
        seconds: usize,
    },
    /// Time `replay` and `advise` on a day of the fleet's reports
    Day {
        #[command(flatten)]
        size: Size,
        /// Headroom's binary; without it, the recording is printed
        #[arg(long, value_parser = binary)]
        headroom: Option<PathBuf>,
        #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..=8000))]
        hours: u32,
        #[arg(long, value_delimiter = ',', default_value = "replay,advise", value_parser = ["replay", "advise"])]
        commands: Vec<String>,
    },
    /// Compare the cost of replaying the fleet with that of ten times its nodes
    Tenfold {
        #[command(flatten)]
        size: Size,
        /// Headroom's binary
        #[arg(long, value_parser = binary)]
        headroom: PathBuf,
    },
}

#[derive(Args)]
struct Size {
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(100..=100_000))]
    nodes: u32,
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=250))]
    pods_per_node: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Args)]
#[command(group = ArgGroup::new("managers").required(true).multiple(true).args(["headroom", "peer"]))]
struct Run {
    #[command(flatten)]
    size: Size,
    /// Headroom's binary
    #[arg(long, value_parser = binary)]
    headroom: Option<PathBuf>,
    /// The binary to compare with, such as koord-manager's
    #[arg(long, value_parser = binary)]
    peer: Option<PathBuf>,
    /// koord-scheduler's binary, to run beside `--peer` in the phases `burst` and `backlog`
    #[arg(long, value_parser = binary, requires = "peer")]
    peer_scheduler: Option<PathBuf>,
    /// The kube-scheduler for those phases, in place of the one that the tests install
    #[arg(long, value_parser = binary)]
    kube_scheduler: Option<PathBuf>,
    /// Compare with the figures that earlier runs of `--peer` on this fleet saved
    #[arg(long, conflicts_with = "peer")]
    saved_peer: bool,
    /// What to measure. A first start comes before all but the phases with a scheduler
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "restart,steady,review")]
    phases: Vec<Phase>,
    /// How many chains of 100 quotas the `quotas` phase makes
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    quota_chains: u32,
    /// Measure every phase
    #[arg(long, conflicts_with = "phases")]
    all: bool,
}

fn binary(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

impl Size {
    fn fleet(&self) -> Fleet {
        Fleet::new(self.nodes as usize, self.pods_per_node as usize, self.seed)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    match Bench::parse() {
        Bench::Record { size, seconds } => recording::write(&size.fleet(), seconds, std::io::stdout().lock())?,
        Bench::Day { size, headroom: None, hours, .. } => {
            day::write(&size.fleet(), hours as usize * 60, std::io::stdout().lock())?
        }
        Bench::Day { size, headroom: Some(binary), hours, commands } => {
            let results = day::measure(&binary, &size.fleet(), hours as usize, &commands);
            println!("{}", figures::table(&results, &Results::default(), &Results::default()));
        }
        Bench::Tenfold { size, headroom } => {
            let results = tenfold::measure(&headroom, &size.fleet());
            println!("{}", figures::table(&results, &Results::default(), &Results::default()));
        }
        Bench::Fill(size) => {
            isolation::enter()?;
            println!("{}", store::filled(&size.fleet()).display());
        }
        Bench::Bursts { size, headroom, peer, peer_scheduler, rounds, pods } => {
            let scheduler = &tool("kube-scheduler");
            isolation::enter()?;
            let programs = [
                Programs::Headroom { manager: &headroom, scheduler },
                Programs::Koordinator { manager: &peer, scheduler: Some(&peer_scheduler) },
            ];
            let [headroom, peer] = phases::bursts_by_turns(programs, &size.fleet(), pods, rounds as usize);
            println!("{}", figures::table(&headroom, &peer, &Results::default()));
        }
        Bench::Run(run) => {
            // Nothing can be installed from inside the namespace.
            let scheduler = run.kube_scheduler.clone().unwrap_or_else(|| tool("kube-scheduler"));
            isolation::enter()?;
            compare(&run, &scheduler)?;
        }
    }
    Ok(())
}

fn compare(run: &Run, scheduler: &Path) -> Result<(), Box<dyn std::error::Error>> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build of the benchmark, which adds its own slowness to latencies.");
    }
    let fleet = run.size.fleet();
    let phases = if run.all { <Phase as clap::ValueEnum>::value_variants() } else { &run.phases };
    let saved = store::saved_peer(&fleet);
    let mut peer = Results::default();
    if run.saved_peer {
        peer =
            Results::load(&saved).map_err(|error| format!("no saved figures for this fleet; use --peer: {error}"))?;
    }
    let measure = |programs| phases::measure(programs, &fleet, phases, run.quota_chains as usize);
    let headroom = run.headroom.as_ref().map(|manager| measure(Programs::Headroom { manager, scheduler }));
    if let Some(manager) = &run.peer {
        peer = measure(Programs::Koordinator { manager, scheduler: run.peer_scheduler.as_deref() });
        Results::load(&saved).unwrap_or_default().updated(&peer).save(&saved)?;
    }
    let table = figures::table(&headroom.unwrap_or_default(), &peer, &measure(Programs::Stock { scheduler }));
    println!("{fleet}, on {} cores\n\n{table}", std::thread::available_parallelism()?);
    Ok(())
}
