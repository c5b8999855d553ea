//! Writes batches of events as recordings: one after another in a file, or each to its own file in a folder.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use headroom_input::format;
use headroom_model::Timestamp;
use headroom_replay::Batch;

use super::{file::RecordingFile, folder::Folder};
use crate::commands::words::{count, span};

pub struct Writer {
    output: PathBuf,
    replaces: bool,
    folder: Option<Folder>,
    /// It is created for the first snapshot, so a failure before that leaves no file.
    file: Option<RecordingFile>,
    /// Whether the last recording lacks its END.
    is_open: bool,
    /// Flushing gzip adds bytes even when there is nothing new.
    unflushed: bool,
    /// The time of the first snapshot, and its number of objects.
    first: Option<(Timestamp, u64)>,
    changes: u64,
}

impl Writer {
    pub fn new(output: PathBuf, replaces: bool, folder: Option<Folder>) -> Self {
        Self { output, replaces, folder, file: None, is_open: false, unflushed: false, first: None, changes: 0 }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        if batch.is_snapshot {
            self.end(batch.time)?;
            self.begin(batch.time).with_context(|| self.cannot_write())?;
            self.first.get_or_insert((batch.time, batch.events.len() as u64));
        } else {
            self.changes += batch.events.len() as u64;
        }
        self.unflushed |= batch.is_snapshot || !batch.events.is_empty();
        self.write(|out| batch.write(out))?;
        if batch.is_snapshot { self.flush() } else { Ok(()) }
    }

    fn begin(&mut self, time: Timestamp) -> io::Result<()> {
        let file = match (self.file.take(), &self.folder) {
            (Some(file), None) => file,
            (None, None) => RecordingFile::create(&self.output, self.replaces)?,
            (previous, Some(folder)) => {
                previous.map(RecordingFile::close).transpose()?;
                RecordingFile::create(&folder.rotate(time)?, false)?
            }
        };
        self.is_open = true;
        format::write_header(self.file.insert(file).out())
    }

    /// Ends the current recording. The time until the next snapshot is a gap.
    pub fn end(&mut self, time: Timestamp) -> Result<()> {
        if std::mem::take(&mut self.is_open) { self.write(|out| format::write_end(out, time)) } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unflushed) { self.write(|out| out.flush()) } else { Ok(()) }
    }

    fn write(&mut self, write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| write(file.out())).with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.output.display())
    }

    pub fn summary(&self, now: Timestamp) -> String {
        let (start, objects) = self.first.unwrap_or((now, 0));
        format!("{} and {} in {}", count(objects, "object"), count(self.changes, "change"), span(start, now))
    }

    /// Returns the summary.
    pub fn finish(mut self, time: Timestamp) -> Result<String> {
        self.end(time)?;
        self.file.take().map(RecordingFile::close).transpose().with_context(|| self.cannot_write())?;
        Ok(self.summary(time))
    }
}
