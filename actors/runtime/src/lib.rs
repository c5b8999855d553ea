//! The supervisor, watchers, queue, writer, Lease and the two clusters. No Koordinator rule lives here.
//!
//! ```text
//! API server ─► watchers ─► stores ─► reconcilers ─► writer ─► API server
//! ```
//!
//! A controller implements [`Reconciler`] (or [`PerNode`]), reads [`Feed`]s, and hands [`Desired`] values to its
//! [`Turn`]. It is registered as a [`Child`] that names the [`Watch`]es it needs; [`Supervisor`] runs the rest.

pub mod cluster;

mod alarm;
mod backoff;
mod clock;
mod election;
mod feed;
mod handle;
mod metrics;
mod panic;
mod queue;
mod reconciler;
mod rest;
mod store;
mod supervisor;
#[cfg(test)]
mod tests;
mod uid;
mod watcher;
mod writer;

pub use backoff::Backoff;
pub use clock::Clock;
pub use election::{Leadership, LeaseTiming, election};
pub use feed::{Feed, Update, Wake};
pub use handle::Handle;
pub use metrics::{Metrics, Page, Table};
pub use panic::contain;
pub use reconciler::{PerNode, Reconciler, Turn, Wiring};
pub use rest::resting_system;
pub use store::{Store, Stored};
pub use supervisor::{
    ActorStatus, BoxError, Child, Life, RestartLimit, Stage, State, Supervised, SupervisionError, Supervisor, Tree,
};
pub use watcher::Watch;
pub use writer::{Change, Desired, Event, Pace, Premise, Unwritten};
