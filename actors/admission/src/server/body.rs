//! Reads a request's body within limits of size, time and shared memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actix_web::web::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::Refusal;

/// An update holds two objects. The API server stores up to 3 MiB for each, which can grow fivefold as JSON.
pub const MAX_BODY: usize = 32 << 20;
/// How far a body that is too large is still read, and thrown away.
const MAX_DISCARDED: usize = 64 << 20;
/// What each request may hold without asking. Ordinary reviews fit, so large ones cannot crowd them out.
const OWN_BYTES: usize = 64 << 10;
const SHARED_BYTES: usize = 2 * MAX_BODY;
const MAX_REQUESTS: usize = 1024;

/// When it is spent, the body that has been arriving for longest gives way, so stalled ones starve nobody. No request
/// waits for room: it would hold its connection's buffers instead.
pub struct Budget {
    requests: Arc<Semaphore>,
    shared_bytes: Arc<Semaphore>,
    arriving: Mutex<Arriving>,
    patience: Duration,
}

#[derive(Default)]
struct Arriving {
    /// Oldest first. Dropping the sender tells the body's reader that it has lost its place.
    bodies: BTreeMap<u64, (Body, oneshot::Sender<()>)>,
    serial: u64,
}

/// Gives its share of the budget back when dropped.
pub struct Body {
    pub bytes: Vec<u8>,
    _request: OwnedSemaphorePermit,
    shared: Vec<OwnedSemaphorePermit>,
}

/// What becomes of the rest of a body that is too large.
#[derive(Clone, Copy, PartialEq)]
pub enum Excess {
    Unread,
    /// Over HTTP/2 an early reply resets the stream, and many clients then never show the reply.
    Discarded,
}

impl Budget {
    pub fn new(patience: Duration) -> Self {
        let [requests, shared_bytes] = [MAX_REQUESTS, SHARED_BYTES].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { requests, shared_bytes, arriving: Mutex::default(), patience }
    }

    pub async fn read<E: std::fmt::Display>(
        &self,
        mut chunks: impl Stream<Item = Result<Bytes, E>> + Unpin,
        announced: Option<usize>,
        excess: Excess,
    ) -> Result<Body, Refusal> {
        let too_large = || refusal(413, format_args!("the review is larger than {} MiB", MAX_BODY >> 20));
        let most = if excess == Excess::Discarded { MAX_DISCARDED } else { MAX_BODY };
        let (announced, mut received) = (announced.unwrap_or(0), 0);
        if announced > most {
            return Err(too_large());
        }
        let (place, displaced) = self.enter()?;
        let receive = async {
            while received <= most
                && let Some(chunk) = chunks.next().await
            {
                let chunk = chunk.map_err(|error| Refusal::unreadable("the review", error))?;
                received += chunk.len();
                if received.max(announced) <= MAX_BODY {
                    place.append(&chunk, announced)?;
                }
            }
            place.leave().ok_or_else(busy)
        };
        let outcome = tokio::select! {
            biased;
            outcome = receive => outcome,
            _ = displaced => Err(busy()),
            () = tokio::time::sleep(self.patience) => {
                Err(refusal(408, format_args!("the review did not arrive within {:?}", self.patience)))
            }
        };
        if received.max(announced) > MAX_BODY { Err(too_large()) } else { outcome }
    }

    fn enter(&self) -> Result<(Place<'_>, oneshot::Receiver<()>), Refusal> {
        let mut arriving = self.arriving.lock();
        if self.requests.available_permits() == 0 {
            arriving.bodies.pop_first();
        }
        let request = self.requests.clone().try_acquire_owned().map_err(|_| busy())?;
        let (serial, (present, displaced)) = (arriving.serial, oneshot::channel());
        arriving.serial += 1;
        arriving.bodies.insert(serial, (Body { bytes: Vec::new(), _request: request, shared: Vec::new() }, present));
        Ok((Place { budget: self, serial }, displaced))
    }
}

/// A body's place among those arriving. A guard, because a request whose client hangs up is dropped half-way.
struct Place<'b> {
    budget: &'b Budget,
    serial: u64,
}

impl Place<'_> {
    fn append(&self, chunk: &[u8], announced: usize) -> Result<(), Refusal> {
        let bodies = &mut self.budget.arriving.lock().bodies;
        loop {
            let (body, _) = bodies.get_mut(&self.serial).ok_or_else(busy)?;
            if body.make_room(chunk.len(), announced, &self.budget.shared_bytes) {
                body.bytes.extend_from_slice(chunk);
                return Ok(());
            }
            let oldest = bodies.range(..self.serial).find(|(_, (body, _))| !body.shared.is_empty());
            let oldest = *oldest.ok_or_else(busy)?.0;
            bodies.remove(&oldest);
        }
    }

    fn leave(&self) -> Option<Body> {
        self.budget.arriving.lock().bodies.remove(&self.serial).map(|(body, _)| body)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Body {
    /// Returns whether the budget allowed it.
    fn make_room(&mut self, more: usize, announced: usize, shared_bytes: &Arc<Semaphore>) -> bool {
        let (needed, held) = (self.bytes.len() + more, self.bytes.capacity());
        if needed <= held {
            return true;
        }
        let capacity = needed.next_power_of_two().clamp(announced.min(OWN_BYTES), MAX_BODY);
        if capacity > OWN_BYTES {
            let share = (capacity - held.max(OWN_BYTES)) as u32;
            let Ok(permit) = shared_bytes.clone().try_acquire_many_owned(share) else { return false };
            self.shared.push(permit);
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
        true
    }
}

fn busy() -> Refusal {
    refusal(429, "too many reviews are being received at once")
}

fn refusal(code: u16, message: impl std::fmt::Display) -> Refusal {
    Refusal { code, ..Refusal::because(message) }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};

    use super::*;
    use crate::testing::assert_refused;

    const PATIENCE: Duration = Duration::from_secs(5);

    fn mebibytes(count: usize) -> impl Stream<Item = Result<Bytes, String>> + Unpin {
        stream::repeat(Ok(Bytes::from(vec![0; 1 << 20]))).take(count)
    }

    async fn length(
        budget: &Budget,
        chunks: impl Stream<Item = Result<Bytes, String>> + Unpin,
        announced: Option<usize>,
    ) -> Result<usize, Refusal> {
        budget.read(chunks, announced, Excess::Discarded).await.map(|body| body.bytes.len())
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stalled_body_gives_its_place_or_its_memory_to_a_new_one() {
        for (count, sent) in [(MAX_REQUESTS, 0), (16, 4)] {
            let budget = Budget::new(PATIENCE);
            let stall = |_| Box::pin(length(&budget, mebibytes(sent).chain(stream::pending()), None));
            let mut stalled: Vec<_> = (0..count).map(stall).collect();
            assert!(stalled.iter_mut().all(|body| body.now_or_never().is_none()));
            assert_eq!(length(&budget, mebibytes(1), None).await, Ok(1 << 20));
            assert_refused(stalled.remove(0).await, 429, "too many reviews");
            assert_refused(stalled.remove(0).await, 408, "did not arrive");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_too_large_is_discarded_within_bounds_of_size_and_time() {
        let budget = Budget::new(PATIENCE);
        for (sent, announced, left) in [(33, Some(33 << 20), 0), (33, None, 0), (70, None, 5), (70, Some(70 << 20), 70)]
        {
            let mut chunks = mebibytes(sent);
            assert_refused(length(&budget, &mut chunks, announced).await, 413, "larger than 32 MiB");
            assert_eq!(chunks.count().await, left);
        }
        assert_refused(length(&budget, stream::pending(), Some(33 << 20)).await, 413, "larger than 32 MiB");
    }
}
