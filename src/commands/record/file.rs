//! The file that a recording is written to.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use headroom_input::format;
use headroom_model::Timestamp;
use headroom_replay::Batch;

use crate::commands::words::{count, span};

pub struct RecordingFile<'a> {
    sink: Sink<'a>,
    start: Timestamp,
    objects: u64,
    changes: u64,
    /// Flushing gzip adds bytes even when there is nothing new.
    unflushed: bool,
}

enum Sink<'a> {
    Plain(Box<dyn Write + 'a>),
    Gzip(Box<BufWriter<GzEncoder<File>>>),
}

/// Only its owner may read it, since it names every workload. A pipe or a device is opened as it is.
fn create(path: &Path, replaces: bool) -> io::Result<File> {
    if replaces && path.is_file() {
        fs::remove_file(path)?;
    }
    File::options().write(true).create_new(path.is_file() || !path.exists()).mode(0o600).open(path)
}

impl<'a> RecordingFile<'a> {
    pub fn create(path: &Path, replaces: bool, stdout: &'a mut dyn Write, opening: &Batch) -> io::Result<Self> {
        let sink = if path == Path::new("-") {
            Sink::Plain(Box::new(stdout))
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            Sink::Gzip(Box::new(BufWriter::new(GzEncoder::new(create(path, replaces)?, Compression::default()))))
        } else {
            Sink::Plain(Box::new(BufWriter::new(create(path, replaces)?)))
        };
        let objects = opening.events.len() as u64;
        let mut file = Self { sink, start: opening.time, objects, changes: 0, unflushed: true };
        format::write_header(file.out())?;
        opening.write(file.out())?;
        file.flush().map(|()| file)
    }

    fn out(&mut self) -> &mut dyn Write {
        match &mut self.sink {
            Sink::Plain(out) => out,
            Sink::Gzip(out) => out,
        }
    }

    pub fn add(&mut self, batch: &Batch) -> io::Result<()> {
        self.changes += batch.events.len() as u64;
        self.unflushed |= !batch.events.is_empty();
        batch.write(self.out())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.unflushed) { self.out().flush() } else { Ok(()) }
    }

    pub fn summary(&self, now: Timestamp) -> String {
        format!("{} and {} in {}", count(self.objects, "object"), count(self.changes, "change"), span(self.start, now))
    }

    /// Returns the summary.
    pub fn finish(mut self, time: Timestamp) -> io::Result<String> {
        format::write_end(self.out(), time)?;
        let summary = self.summary(time);
        match self.sink {
            Sink::Plain(mut out) => out.flush().map(|()| summary),
            Sink::Gzip(out) => out.into_inner()?.finish().map(|_| summary),
        }
    }
}
