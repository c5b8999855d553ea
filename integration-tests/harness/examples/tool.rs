//! Prints the path of a program that the tests use, and installs it first if need be.
#![expect(clippy::print_stdout, reason = "a panic on a closed stream is harmless in a test tool")]

fn main() {
    let program = std::env::args().nth(1).expect("usage: tool PROGRAM");
    println!("{}", headroom_harness::tools::tool(&program).display());
}
