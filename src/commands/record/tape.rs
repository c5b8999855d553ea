//! The file that a recording goes to.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use headroom_model::Timestamp;

use crate::commands::words::{count, span};
use headroom_input::format;
use headroom_replay::Moment;

pub struct Tape<'a> {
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

/// Only its owner may read it, since it names every workload. A pipe or a device is written to as it is.
fn create(path: &Path, replaces: bool) -> io::Result<File> {
    if replaces && path.is_file() {
        fs::remove_file(path)?;
    }
    File::options().write(true).create_new(path.is_file() || !path.exists()).mode(0o600).open(path)
}

impl<'a> Tape<'a> {
    pub fn create(
        path: &Path,
        replaces: bool,
        standard_output: &'a mut dyn Write,
        opening: Moment,
    ) -> io::Result<Self> {
        let sink = if path == Path::new("-") {
            Sink::Plain(Box::new(standard_output))
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            Sink::Gzip(Box::new(BufWriter::new(GzEncoder::new(create(path, replaces)?, Compression::default()))))
        } else {
            Sink::Plain(Box::new(BufWriter::new(create(path, replaces)?)))
        };
        let mut tape = Self { sink, start: opening.time, objects: 0, changes: 0, unflushed: true };
        format::write_header(tape.out())?;
        tape.add(opening)?;
        tape.objects = std::mem::take(&mut tape.changes);
        tape.flush().map(|()| tape)
    }

    fn out(&mut self) -> &mut dyn Write {
        match &mut self.sink {
            Sink::Plain(out) => out,
            Sink::Gzip(out) => out,
        }
    }

    pub fn add(&mut self, Moment { time, events }: Moment) -> io::Result<()> {
        self.changes += events.len() as u64;
        self.unflushed |= !events.is_empty();
        events.iter().try_for_each(|(r#type, object)| format::write_event(self.out(), *r#type, time, object))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.unflushed) { self.out().flush() } else { Ok(()) }
    }

    pub fn extent(&self, now: Timestamp) -> String {
        format!("{} and {} in {}", count(self.objects, "object"), count(self.changes, "change"), span(self.start, now))
    }

    pub fn finish(mut self, time: Timestamp) -> io::Result<()> {
        format::write_end(self.out(), time)?;
        match self.sink {
            Sink::Plain(mut out) => out.flush(),
            Sink::Gzip(out) => out.into_inner()?.finish().map(drop),
        }
    }
}
