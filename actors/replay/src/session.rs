//! The registry's controllers, running on an in-memory cluster.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use headroom_model::{Timestamp, kind};
use headroom_runtime::{
    Child, Clock, Handle, Leadership, Supervisor,
    cluster::{Cluster, MemoryCluster, Written},
};
use tokio::sync::{Mutex, mpsc};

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

/// Its clock is stopped, except during [`pass`](Self::pass). Changes made to `cluster` count as someone else's writes.
pub struct Session {
    pub cluster: Arc<MemoryCluster>,
    pub handle: Handle,
    supervisor: Supervisor,
    writes: Mutex<mpsc::UnboundedReceiver<(Timestamp, Written)>>,
}

impl Session {
    /// The controllers reach `cluster` through `client`, which a test can use to inject faults.
    pub fn start(
        controllers: Vec<Child>,
        cluster: Arc<MemoryCluster>,
        client: Arc<dyn Cluster>,
        time: Timestamp,
    ) -> Result<Self> {
        let handle = Handle::new(client, Clock::paused_at(time), Leadership::unopposed());
        let ((sender, writes), clock) = (mpsc::unbounded_channel(), handle.clock.clone());
        cluster.on_write(move |written| drop(sender.send((clock.now(), written))));
        CLOCK.set(handle.clock.clone());
        let supervisor = Supervisor::start(&handle, controllers, None, None)?;
        Ok(Self { cluster, handle, supervisor, writes: writes.into() })
    }

    /// After [`stop`](Self::stop), starts the controllers again on the same stores.
    pub(super) fn restart(&mut self, controllers: Vec<Child>) -> Result<()> {
        self.supervisor = Supervisor::start(&self.handle, controllers, None, None)?;
        Ok(())
    }

    /// Lets this much virtual time go by.
    pub async fn pass(&self, duration: Duration) -> Result<()> {
        if duration.is_zero() {
            return Ok(());
        }
        self.handle.clock.run();
        let waited = self.wait(duration).await;
        self.handle.clock.pause();
        waited
    }

    /// Waits until every actor is idle or waiting on a timer.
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
        std::iter::from_fn(|| self.writes.try_lock().ok()?.try_recv().ok()).collect()
    }

    /// Passes each write during `wait` to the observer at once. Buffering the writes at start-up would take more memory
    /// than the cluster itself.
    pub(super) async fn observe(&self, wait: impl Future<Output = Result<()>>, to: &mut dyn Observer) -> Result<()> {
        let (mut wait, mut writes) = (pin!(wait), self.writes.lock().await);
        let mut pass_on = |(time, written): (Timestamp, Written)| {
            // Nothing reads Events, and a long replay would pile them up.
            if written.kind == kind::EVENT {
                self.cluster.delete(written.kind, &written.key);
            }
            to.wrote(time, written)
        };
        let ended = loop {
            tokio::select! {
                biased;
                ended = &mut wait => break ended,
                Some(write) = writes.recv() => pass_on(write)?,
            }
        };
        std::iter::from_fn(|| writes.try_recv().ok()).try_for_each(pass_on).and(ended)
    }

    /// The stores keep their contents.
    pub async fn stop(&self) -> Result<()> {
        self.supervisor.stop();
        Ok(self.supervisor.ended().await?)
    }
}
