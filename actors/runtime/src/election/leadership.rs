//! Whether this replica may write now.

use std::sync::Arc;

use actix::Recipient;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Wake;

/// It ends by the clock and not by a message, so a leader that was cut off or suspended knows without being told.
#[derive(Clone)]
pub struct Leadership(Arc<Mutex<Inner>>);

struct Inner {
    term: Term,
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

    /// Not leading until an election says so, which without one is never.
    pub fn standing_by() -> Self {
        Self::with(Term::None)
    }

    fn with(term: Term) -> Self {
        Self(Arc::new(Mutex::new(Inner { term, writer: None })))
    }

    pub fn is_leader(&self) -> bool {
        match self.0.lock().term {
            Term::None => false,
            Term::Until(deadline) => Instant::now() < deadline,
            Term::Endless => true,
        }
    }

    pub(super) fn extend(&self, deadline: Instant) {
        let mut inner = self.0.lock();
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
