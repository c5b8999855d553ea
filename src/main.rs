use std::process::ExitCode;

use headroom::{commands, flags::Cli};

fn main() -> ExitCode {
    commands::run(Cli::from_environment())
}
