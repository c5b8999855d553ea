//! The rate limit on writes.

use std::{num::NonZeroU32, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use tokio::time::Instant;

/// QPS and burst for the writes to each kind, as client-go has for each of its clients.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub per_second: NonZeroU32,
    pub burst: NonZeroU32,
}

/// tokio's clock, so that the limit holds in virtual time too.
#[derive(Clone, Copy)]
struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub(super) struct Limiter(Option<RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>>);

impl Limiter {
    pub fn new(rate_limit: Option<RateLimit>) -> Self {
        let quota = rate_limit.map(|rate_limit| Quota::per_second(rate_limit.per_second).allow_burst(rate_limit.burst));
        Self(quota.map(|quota| RateLimiter::direct_with_clock(quota, TokioClock(Instant::now()))))
    }

    /// Takes a token for one write, or returns when the next will be available.
    pub fn take(&self) -> Result<(), Instant> {
        let Some(limiter) = &self.0 else { return Ok(()) };
        limiter.check().map_err(|refusal| limiter.clock().0 + refusal.earliest_possible())
    }
}
