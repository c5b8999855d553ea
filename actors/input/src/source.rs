//! From a path to UTF-8 text that is consumed piece by piece.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Recordings and dumps shrink to between a tenth and a hundredth. Only filler shrinks to a thousandth, gzip's limit.
const MOST_EXPANSION: u64 = 500;
/// Less than this is read whatever it expanded from.
const SMALL: u64 = 4 << 20;
const CHUNK: usize = 1 << 18;
/// A smaller file is done before a progress bar could be read.
const LONG: u64 = 4 << 20;

pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let showing = |bar: ProgressBar, template| {
        let style = ProgressStyle::with_template(template).map_err(io::Error::other)?;
        io::Result::Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    };
    if path == Path::new("-") {
        let bar = showing(ProgressBar::no_length(), "{spinner} read {bytes}")?;
        return Ok(Box::new(bar.wrap_read(io::stdin())));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let size = metadata.len();
    if size < LONG {
        return Ok(Box::new(file));
    }
    Ok(Box::new(showing(ProgressBar::new(size), "{wide_bar} {bytes} of {total_bytes}, {eta} left")?.wrap_read(file)))
}

/// A reader, and how many bytes it has given.
struct Counted<R>(R, u64);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1 += *count as u64)
    }
}

/// Refuses a stream that expands past [`MOST_EXPANSION`]. The number is how many bytes it has given.
struct Gunzip<R>(MultiGzDecoder<Counted<R>>, u64);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1 > SMALL.max(MOST_EXPANSION * self.0.get_ref().1) {
            let cause =
                format!("the gzip stream expands more than {MOST_EXPANSION} times; if that is right, unpack it first");
            return Err(io::Error::other(cause));
        }
        self.0.read(buffer).inspect(|count| self.1 += *count as u64)
    }
}

pub struct Text {
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    consumed: usize,
    /// That of the first byte not yet consumed.
    pub line: u64,
    /// The blanks consumed on that line, which YAML needs back.
    pub indent: usize,
    /// Whether the gzip stream broke off.
    pub truncated: bool,
}

impl Text {
    pub fn new(mut bytes: impl Read + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        bytes.by_ref().take(2).read_to_end(&mut start)?;
        let gzipped = start == GZIP_MAGIC;
        let bytes = Cursor::new(start).chain(bytes);
        let bytes: Box<dyn Read> =
            if gzipped { Box::new(Gunzip(MultiGzDecoder::new(Counted(bytes, 0)), 0)) } else { Box::new(bytes) };
        let reader = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
        Ok(Self { reader, buffer: Vec::new(), consumed: 0, line: 1, indent: 0, truncated: false })
    }

    pub fn held(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// At least doubles what is held, so that parsing a long value anew each time stays linear. False at the end.
    pub fn read_more(&mut self) -> io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        let before = self.buffer.len();
        match self.reader.by_ref().take(before.max(CHUNK) as u64).read_to_end(&mut self.buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.truncated = true,
            Err(error) => return Err(error),
            Ok(_) => {}
        }
        Ok(self.buffer.len() > before)
    }

    /// The line of the byte at this offset in what is held.
    pub fn line_at(&self, offset: usize) -> u64 {
        self.line + self.held()[..offset].iter().filter(|byte| **byte == b'\n').count() as u64
    }

    pub fn consume(&mut self, count: usize) {
        self.line = self.line_at(count);
        self.consumed += count;
    }

    /// Skips white space, and shows the byte after it.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.held().first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => {
                    self.indent = if byte == b'\n' { 0 } else { self.indent + 1 };
                    self.consume(1);
                }
                None if self.read_more()? => {}
                next => return Ok(next),
            }
        }
    }
}
