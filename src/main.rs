use std::process::ExitCode;

use headroom::{commands, flags::Cli};

/// glibc's took a sixth of the operator's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::run(Cli::from_environment())
}
