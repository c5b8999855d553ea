use std::process::ExitCode;

use headroom::cli::Cli;

/// glibc's took a sixth of the operator's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    Cli::from_environment().run()
}
