//! Gives the controllers each entry at its time.

use anyhow::{Result, anyhow};
use headroom_input::{Entry, Gap, InputError};
use headroom_model::Timestamp;
use headroom_runtime::Child;

use super::{Observer, Outcome, Rebaser, Session};

/// Timers make even a day with no events cost CPU, so a time with a mistyped year is refused.
const MAX_DAYS: i64 = 366;

pub struct Player<'a> {
    controllers: Vec<Child>,
    session: Session,
    rebaser: Rebaser,
    observer: &'a mut dyn Observer,
    start: Timestamp,
}

impl<'a> Player<'a> {
    /// `rebaser` has the opening state.
    pub async fn start(
        controllers: Vec<Child>,
        mut rebaser: Rebaser,
        observer: &'a mut dyn Observer,
        start: Timestamp,
    ) -> Result<Self> {
        let session = Session::start(controllers.clone(), rebaser.cluster.clone(), rebaser.cluster.clone(), start)?;
        rebaser.connect(&session.handle);
        let mut player = Self { controllers, session, rebaser, observer, start };
        player.advance(None).await.map(|()| player)
    }

    pub async fn play(&mut self, entries: impl Iterator<Item = Result<Entry, InputError>>) -> Result<()> {
        let mut entries = entries.peekable();
        while let Some(entry) = entries.next().transpose()? {
            self.check_range(entry.time).map_err(|error| entry.origin.error(error))?;
            match entry.after_gap {
                Some(gap) => {
                    let is_listed = |next: &Result<Entry, _>| next.as_ref().is_ok_and(|next| next.time == Some(gap.to));
                    let snapshot = std::iter::from_fn(|| entries.next_if(is_listed)?.ok());
                    self.skip(gap, [entry].into_iter().chain(snapshot)).await?;
                }
                None => {
                    self.advance(entry.time).await?;
                    self.rebaser.apply(entry);
                }
            }
        }
        Ok(())
    }

    /// Runs the controllers up to `time`, or with `None` until they are idle. Entries of one time are seen together.
    async fn advance(&mut self, time: Option<Timestamp>) -> Result<()> {
        let (session, clock) = (&self.session, &self.session.handle.clock);
        let duration = time.map(|time| clock.until(time));
        if duration.is_some_and(|duration| duration.is_zero()) {
            return Ok(());
        }
        self.rebaser.flush();
        match duration {
            Some(duration) => session.observe(session.pass(duration), self.observer).await,
            None => session.observe(session.idle(), self.observer).await,
        }
    }

    /// The controllers do not run in a gap: they would see every report expire, and withdraw what the cluster kept lending.
    async fn skip(&mut self, gap: Gap, snapshot: impl Iterator<Item = Entry>) -> Result<()> {
        self.advance(Some(gap.from)).await?;
        self.advance(None).await?;
        self.session.observe(self.session.stop(), self.observer).await?;
        self.session.handle.clock.pause_at(gap.to);
        snapshot.for_each(|entry| self.rebaser.apply(entry));
        self.session.restart(self.controllers.clone())?;
        self.advance(None).await
    }

    pub async fn finish(mut self, end: Option<Timestamp>, timed: bool) -> Result<Outcome> {
        if timed && end.is_some() {
            self.check_range(end)?;
            self.advance(end).await?;
        }
        self.advance(None).await?;
        self.session.observe(self.session.settle(), self.observer).await?;
        self.session.stop().await?;
        let Rebaser { cluster, entries, undecodable, .. } = self.rebaser;
        Ok(Outcome { cluster, handle: self.session.handle, start: self.start, timed, entries, undecodable })
    }

    fn check_range(&self, time: Option<Timestamp>) -> Result<()> {
        match time.filter(|time| time.duration_since(self.start).as_hours() >= MAX_DAYS * 24) {
            Some(time) => Err(anyhow!("the time {time} is more than {MAX_DAYS} days after the start, {}", self.start)),
            None => Ok(()),
        }
    }
}
