//! Whether this replica may write now.

use std::{pin::pin, sync::Arc};

use actix::Recipient;
use futures::future::{Either, pending, select};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Wake;

/// Leadership expires at a deadline, so a leader that was partitioned or suspended stops writing without any message.
#[derive(Clone)]
pub struct Leadership(Arc<Mutex<Inner>>);

struct Inner {
    term: Term,
    /// How often leadership has begun.
    terms: u64,
    writer: Option<Recipient<Wake>>,
}

#[derive(Clone, Copy)]
enum Term {
    None,
    Until(Instant),
    Endless,
}

impl Leadership {
    /// For a process with no election.
    pub fn unopposed() -> Self {
        Self::with(Term::Endless)
    }

    /// Not leading until an election is won. A process with no election, such as a shadow, never leads.
    pub fn standing_by() -> Self {
        Self::with(Term::None)
    }

    fn with(term: Term) -> Self {
        Self(Arc::new(Mutex::new(Inner { term, terms: 0, writer: None })))
    }

    pub fn is_leader(&self) -> bool {
        match self.0.lock().term {
            Term::None => false,
            Term::Until(deadline) => Instant::now() < deadline,
            Term::Endless => true,
        }
    }

    /// A number that stays the same for as long as this replica leads without a break, or `None` if it does not lead.
    pub fn term(&self) -> Option<u64> {
        self.is_leader().then(|| self.0.lock().terms)
    }

    /// Runs `work` for as long as this replica leads. A request that is still connecting at the deadline would
    /// otherwise go out under the next leader.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(self.expired()), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((done, _)) => Some(done),
        }
    }

    async fn expired(&self) {
        loop {
            let term = self.0.lock().term;
            match term {
                Term::Until(deadline) if Instant::now() < deadline => tokio::time::sleep_until(deadline).await,
                Term::Endless => pending().await,
                _ => return,
            }
        }
    }

    pub(super) fn extend(&self, deadline: Instant) {
        let (begins, mut inner) = (!self.is_leader(), self.0.lock());
        inner.terms += u64::from(begins);
        inner.term = Term::Until(deadline);
        inner.writer.iter().for_each(|writer| writer.do_send(Wake));
    }

    pub(super) fn resign(&self) {
        self.0.lock().term = Term::None;
    }

    pub(crate) fn wake_on_election(&self, writer: Recipient<Wake>) {
        self.0.lock().writer = Some(writer);
    }
}
