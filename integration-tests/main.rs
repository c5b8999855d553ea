//! The integration tests, as one binary.
#![cfg(test)]

mod admission;
mod certificates;
mod commands;
mod conformance;
mod deploy;
mod extender;
mod faults;
mod lending;
mod process;
mod quota;
mod ran;
mod replay;
mod settings;
