//! The fault campaign: a real control plane behind a [`proxy`] that misbehaves, and one [`oracle`] for every fault.

mod backlog;
mod bad_input;
mod campaign;
mod clocks;
mod crashes;
mod failover;
mod gate;
mod oracle;
mod outages;
mod parsers;
pub mod proxy;
mod random;
mod restores;
mod retries;
mod watches;
mod world;
mod writes;
