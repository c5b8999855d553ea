//! One replay of ten times the fleet, against ten replays of the fleet.
//!
//! They take turns, so that a machine whose speed drifts slows both alike. Both read from a pipe, so that neither is
//! favoured by the page cache. No load follows the fleet, since that would not grow with it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use headroom_harness::Process;
use parking_lot::{FairMutex, FairMutexGuard};

use crate::figures::Results;
use crate::figures::Target::{AtMost, Unset};
use crate::fleet::Fleet;
use crate::recording;
use crate::usage::Usage;

const TIMES: usize = 10;
/// Long enough that refilling the CPU's caches is no part of the cost.
const TURN: Duration = Duration::from_millis(500);
/// A process that has exited no longer shows its peak memory.
const LOOKS_IN_A_TURN: u32 = 50;

struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
}

pub fn measure(binary: &Path, small: &Fleet) -> Results {
    let large = Fleet::new(small.nodes * TIMES, small.pods_per_node, small.seed);
    let machine = FairMutex::new(());
    let (smalls, large_cost) = std::thread::scope(|scope| {
        let smalls = scope.spawn(|| [(); TIMES].map(|()| replay(binary, small, &machine)));
        let large_cost = replay(binary, &large, &machine);
        (smalls.join().expect("the small replays end"), large_cost)
    });
    let mut results = Results::default();
    let mut compare = |what, unit, of: fn(&Cost) -> f64| {
        let mean = smalls.iter().map(of).sum::<f64>() / TIMES as f64;
        results.add(&format!("Replay of {small}"), what, mean, unit, Unset);
        results.add(&format!("Replay of {large}"), what, of(&large_cost), unit, Unset);
        results.add("Ten times the nodes", what, of(&large_cost) / mean, "x", AtMost(TIMES as f64));
    };
    compare("CPU", "s", |cost| cost.cpu_seconds);
    compare("peak memory", "MiB", |cost| cost.peak_mib);
    results
}

fn replay(binary: &Path, fleet: &Fleet, machine: &FairMutex<()>) -> Cost {
    let folder = tempfile::tempdir().expect("a temporary folder is made");
    let (input, feed) = std::io::pipe().expect("a pipe is made");
    let mut turn = machine.lock();
    let mut process =
        Process::spawn_reading(Command::new(binary).args(["replay", "-"]), input, &folder.path().join("output"));
    let (usage, mut peak_mib) = (Usage(process.pid()), 0.0);
    std::thread::scope(|scope| {
        scope.spawn(|| recording::write(fleet, 0, feed));
        loop {
            for _ in 0..LOOKS_IN_A_TURN {
                std::thread::sleep(TURN / LOOKS_IN_A_TURN);
                peak_mib = usage.peak_mib_if_running().unwrap_or(peak_mib);
            }
            process.signal("STOP");
            let cpu_seconds = usage.cpu_seconds();
            if let Some(status) = process.exit_status() {
                assert!(status.success(), "the replay failed:\n{}", process.log_tail());
                return Cost { cpu_seconds, peak_mib };
            }
            FairMutexGuard::bump(&mut turn);
            process.signal("CONT");
        }
    })
}
