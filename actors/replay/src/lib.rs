//! Records what controllers read, replays it through them in virtual time, and loads snapshots. All three follow from
//! what the controllers declare that they read and own.
//!
//! [`Replay::play`] does it all. A test that steers by hand calls [`Replay::start`] inside [`in_virtual_time`].

mod opening;
mod rebase;
mod recorder;
mod session;
mod snapshot;

use std::sync::Arc;

use anyhow::Result;
use headroom_input::{Entry, Input, InputError};
use headroom_model::{Key, Kind, Options, Timestamp, kind};
use headroom_runtime::{
    Child, Handle, Watch,
    cluster::{Cluster, MemoryCluster, Written},
};
use serde_json::Value;

use self::{opening::Opening, rebase::Rebaser};
pub use self::{
    recorder::{Moment, recorder},
    session::{Session, log_time},
    snapshot::Snapshot,
};

/// Idle timers make even an empty day cost something, so a mistyped year must not be waited for.
const LONGEST_DAYS: i64 = 366;

type Wrap = dyn FnOnce(Arc<MemoryCluster>) -> Arc<dyn Cluster>;

/// What the controllers read, each once. Pods come before reports, which are judged by the pods known on arrival.
pub fn watches(controllers: &[Child]) -> Vec<Watch> {
    let mut watches: Vec<_> = controllers.iter().flat_map(Child::watches).cloned().collect();
    watches.sort_by_key(|watch| (kind::ALL.iter().position(|known| *known == watch.kind()), watch.view_name()));
    watches.dedup_by_key(|watch| watch.view_name());
    watches
}

pub fn kinds(controllers: &[Child]) -> Vec<&'static Kind> {
    watches(controllers).iter().map(Watch::kind).collect()
}

pub struct Replay {
    controllers: Vec<Child>,
    slo_config: Key,
    candidate: Option<Entry>,
    wrap: Box<Wrap>,
}

/// Told what happens, in order. An error ends the replay.
pub trait Observer {
    /// The opening state is in, and the controllers are about to start.
    fn started(&mut self, _time: Timestamp) {}

    /// The controllers made a write.
    fn wrote(&mut self, _time: Timestamp, _written: Written) -> Result<()> {
        Ok(())
    }

    /// The input changed or removed an object, which now stands so. The opening state has no time.
    fn took(&mut self, _time: Option<Timestamp>, _kind: &'static Kind, _key: &Key, _object: Option<&Value>) {}
}

impl Observer for () {}

impl Observer for Vec<(Timestamp, Written)> {
    fn wrote(&mut self, time: Timestamp, written: Written) -> Result<()> {
        self.push((time, written));
        Ok(())
    }
}

/// Where a replay's objects and events come from.
pub trait Source: Iterator<Item = Result<Entry, InputError>> {
    /// How long time goes on after the last entry; asked once that is taken.
    fn end(&self) -> Option<Timestamp> {
        None
    }
}

impl Source for Input {
    fn end(&self) -> Option<Timestamp> {
        self.notes().end
    }
}

/// Any iterator of entries, as a [`Source`].
pub struct Entries<I>(pub I);

impl<I: Iterator<Item = Entry>> Iterator for Entries<I> {
    type Item = Result<Entry, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}

impl<I: Iterator<Item = Entry>> Source for Entries<I> {}

/// How things stood when the input ran out.
pub struct Outcome {
    pub cluster: Arc<MemoryCluster>,
    /// Has the stores, the metrics, and the clock at the end.
    pub handle: Handle,
    pub start: Timestamp,
    /// False if the input has no times, so that the clock stood at its newest report.
    pub timed: bool,
    pub entries: u64,
    /// Objects that were left out, with a warning, because they do not decode.
    pub undecodable: u64,
}

impl Replay {
    pub fn new(controllers: Vec<Child>, options: &Options) -> Self {
        Self { controllers, slo_config: options.slo_config.clone(), candidate: None, wrap: Box::new(|cluster| cluster) }
    }

    /// This manifest of the SLO ConfigMap is in force from start to end, as `kubectl apply` would have stored it.
    pub fn with(self, candidate: Option<Entry>) -> Self {
        Self { candidate, ..self }
    }

    /// The actors reach the cluster through what `wrap` makes of it.
    pub fn through(self, wrap: impl FnOnce(Arc<MemoryCluster>) -> Arc<dyn Cluster> + 'static) -> Self {
        Self { wrap: Box::new(wrap), ..self }
    }

    /// Starts the controllers on `cluster`, with the clock standing at `time`, and waits until they are idle.
    pub async fn start(self, cluster: Arc<MemoryCluster>, time: Timestamp) -> Result<Session> {
        let session = self.launch(cluster, time)?;
        session.idle().await.map(|()| session)
    }

    fn launch(self, cluster: Arc<MemoryCluster>, time: Timestamp) -> Result<Session> {
        Session::start(self.controllers, cluster.clone(), (self.wrap)(cluster), time)
    }

    /// Plays `source` to its end. It needs a thread that runs no other async runtime.
    pub fn play(self, source: &mut impl Source, observer: &mut impl Observer) -> Result<Outcome> {
        let mut rebaser = Rebaser::new(&self.controllers, self.slo_config.clone(), self.candidate.clone());
        let Opening { start, timed, changes } = Opening::load(source, &mut rebaser, observer)?;
        observer.started(start);
        in_virtual_time(async {
            let session = self.launch(rebaser.cluster.clone(), start)?;
            let clock = &session.handle.clock;
            let reach = async |time: Timestamp, observer: &mut dyn Observer| {
                session.observe(session.pass(clock.until(time)), observer).await
            };
            session.observe(session.idle(), observer).await?;
            for entry in changes.into_iter().map(Ok).chain(source.by_ref()) {
                let entry = entry?;
                match entry.time {
                    Some(time) => {
                        reach(within_reach(start, time).map_err(|e| entry.origin.fault(e))?, observer).await?
                    }
                    None => session.observe(session.idle(), observer).await?,
                }
                rebaser.apply(entry, Some(clock.now()), observer);
            }
            if let Some(end) = source.end().filter(|_| timed) {
                reach(within_reach(start, end).map_err(anyhow::Error::msg)?, observer).await?;
            }
            session.observe(session.settle(), observer).await?;
            session.stop().await?;
            let Rebaser { cluster, entries, undecodable, .. } = rebaser;
            Ok(Outcome { cluster, handle: session.handle, start, timed, entries, undecodable })
        })?
    }
}

fn within_reach(start: Timestamp, time: Timestamp) -> Result<Timestamp, String> {
    if time.duration_since(start).as_hours() < LONGEST_DAYS * 24 {
        return Ok(time);
    }
    Err(format!("the time {time} is more than {LONGEST_DAYS} days after the start, {start}"))
}

/// Runs `work` on this thread with tokio's clock paused: it jumps to the next timer whenever every actor is idle.
pub fn in_virtual_time<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let runtime = std::cell::Cell::new(Some(runtime));
    Ok(actix::System::with_tokio_rt(|| runtime.take().expect("actix asks for one runtime")).block_on(work))
}
