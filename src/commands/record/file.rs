//! The file that a recording is written to.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use flate2::{Compression, write::GzEncoder};

pub enum RecordingFile {
    Plain(BufWriter<Box<dyn Write>>),
    Gzip(Box<BufWriter<GzEncoder<File>>>),
}

impl RecordingFile {
    /// Only its owner may read it, since it names every workload. A pipe or a device is opened as it is.
    pub fn create(path: &Path, replaces: bool) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Plain(BufWriter::new(Box::new(io::stdout()))));
        }
        if replaces && path.is_file() {
            fs::remove_file(path)?;
        }
        let file = File::options().write(true).create_new(path.is_file() || !path.exists()).mode(0o600).open(path)?;
        Ok(if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            Self::Gzip(Box::new(BufWriter::new(GzEncoder::new(file, Compression::default()))))
        } else {
            Self::Plain(BufWriter::new(Box::new(file)))
        })
    }

    pub fn out(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(out) => out,
            Self::Gzip(out) => out,
        }
    }

    pub fn close(self) -> io::Result<()> {
        match self {
            Self::Plain(mut out) => out.flush(),
            Self::Gzip(out) => out.into_inner()?.finish().map(drop),
        }
    }
}
