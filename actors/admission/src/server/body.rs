//! Reads a request's body within limits of size, time and shared memory.

use std::time::Duration;

use actix_web::web::Bytes;
use futures::{Stream, StreamExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Refusal;

/// An update holds two objects, and the API server takes 3 MiB for each.
pub const MAX_BODY: usize = 7 << 20;
/// What each request may hold without asking. Ordinary reviews fit, so large ones cannot crowd them out.
const OWN_BYTES: usize = 64 << 10;
const SHARED_BYTES: usize = 32 << 20;
const MAX_REQUESTS: usize = 1024;

pub struct Budget {
    requests: Semaphore,
    shared_bytes: Semaphore,
    patience: Duration,
}

/// Gives its share of the budget back when dropped.
pub struct Body<'b> {
    pub bytes: Vec<u8>,
    permits: Vec<SemaphorePermit<'b>>,
}

impl Budget {
    pub fn new(patience: Duration) -> Self {
        Self { requests: Semaphore::new(MAX_REQUESTS), shared_bytes: Semaphore::new(SHARED_BYTES), patience }
    }

    /// Refuses at once when the budget is spent: a request that waited would hold its connection's buffers instead.
    pub async fn read<E: std::fmt::Display>(
        &self,
        mut chunks: impl Stream<Item = Result<Bytes, E>> + Unpin,
        announced: Option<usize>,
    ) -> Result<Body<'_>, Refusal> {
        let too_large = || refusal(413, format_args!("the review is larger than {} MiB", MAX_BODY >> 20));
        let busy = |_| refusal(429, "too many reviews are being received at once");
        if announced.is_some_and(|length| length > MAX_BODY) {
            return Err(too_large());
        }
        let permits = vec![self.requests.try_acquire().map_err(busy)?];
        let mut body = Body { bytes: Vec::with_capacity(announced.unwrap_or(0).min(OWN_BYTES)), permits };
        let receive = async {
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| Refusal::unreadable("the review", error))?;
                let (needed, held) = (body.bytes.len() + chunk.len(), body.bytes.capacity());
                if needed > MAX_BODY {
                    return Err(too_large());
                }
                if needed > held {
                    let capacity = needed.next_power_of_two().min(MAX_BODY);
                    let more = capacity.saturating_sub(held.max(OWN_BYTES)) as u32;
                    body.permits.push(self.shared_bytes.try_acquire_many(more).map_err(busy)?);
                    body.bytes.reserve_exact(capacity - body.bytes.len());
                }
                body.bytes.extend_from_slice(&chunk);
            }
            Ok(body)
        };
        let stalled = |_| refusal(408, format_args!("the review did not arrive within {:?}", self.patience));
        tokio::time::timeout(self.patience, receive).await.map_err(stalled)?
    }
}

fn refusal(code: u16, message: impl std::fmt::Display) -> Refusal {
    Refusal { code, ..Refusal::because(message) }
}
