//! The registry's controllers, running on an in-memory cluster.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use headroom_model::Timestamp;
use headroom_runtime::{
    Child, Clock, Handle, Leadership, Supervisor,
    cluster::{Cluster, MemoryCluster, Written},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Observer;

/// tokio's shortest sleep. On a paused clock it ends only when no actor has anything to do.
const TICK: Duration = Duration::from_millis(1);
/// Long enough for a relist, a restart or a few retries.
const SETTLING: Duration = Duration::from_secs(5);

thread_local! {
    static CLOCK: std::cell::RefCell<Clock> = Default::default();
}

/// The time for a log line: the recording's on a thread that replays one, and otherwise the system's.
pub fn log_time() -> Timestamp {
    CLOCK.try_with(|clock| clock.borrow().now()).unwrap_or_else(|_| Timestamp::now())
}

/// Its clock stands, except during [`pass`](Self::pass). Changes made to `cluster` count as someone else's writes.
pub struct Session {
    pub cluster: Arc<MemoryCluster>,
    pub handle: Handle,
    supervisor: Supervisor,
    writes: Arc<Mutex<Vec<(Timestamp, Written)>>>,
    wrote: Arc<Notify>,
}

impl Session {
    pub(super) fn start(
        controllers: Vec<Child>,
        cluster: Arc<MemoryCluster>,
        seen_as: Arc<dyn Cluster>,
        time: Timestamp,
    ) -> Result<Self> {
        let handle = Handle::new(seen_as, Clock::standing_at(time), Leadership::unopposed());
        let writes: Arc<Mutex<Vec<_>>> = Arc::default();
        let wrote = Arc::new(Notify::new());
        let (log, bell, clock) = (writes.clone(), wrote.clone(), handle.clock.clone());
        cluster.on_write(move |written| {
            log.lock().push((clock.now(), written));
            bell.notify_one();
        });
        CLOCK.set(handle.clock.clone());
        let supervisor = Supervisor::start(&handle, controllers, None, None)?;
        Ok(Self { cluster, handle, supervisor, writes, wrote })
    }

    /// Lets this much virtual time go by.
    pub async fn pass(&self, duration: Duration) -> Result<()> {
        if duration.is_zero() {
            return Ok(());
        }
        self.handle.clock.run();
        let waited = self.wait(duration).await;
        self.handle.clock.stand();
        waited
    }

    /// Waits until the actors have done all that they can do at once.
    pub async fn idle(&self) -> Result<()> {
        self.wait(TICK).await
    }

    /// Waits for short retries too.
    pub async fn settle(&self) -> Result<()> {
        self.wait(SETTLING).await
    }

    async fn wait(&self, duration: Duration) -> Result<()> {
        let Ok(ended) = tokio::time::timeout(duration, self.supervisor.ended()).await else { return Ok(()) };
        ended?;
        bail!("the controllers have stopped")
    }

    /// The writes made since the last call, with their virtual times.
    pub fn take_writes(&self) -> Vec<(Timestamp, Written)> {
        std::mem::take(&mut self.writes.lock())
    }

    /// Hands on each write as it is made during `wait`. Those of a start would take more memory than the cluster.
    pub(super) async fn observe(
        &self,
        wait: impl Future<Output = Result<()>>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let mut wait = pin!(wait);
        loop {
            let ended = tokio::select! {
                biased;
                ended = &mut wait => Some(ended),
                () = self.wrote.notified() => None,
            };
            self.take_writes().into_iter().try_for_each(|(time, written)| observer.wrote(time, written))?;
            if let Some(ended) = ended {
                return ended;
            }
        }
    }

    /// The stores keep their views.
    pub async fn stop(&self) -> Result<()> {
        self.supervisor.stop();
        Ok(self.supervisor.ended().await?)
    }
}
