//! Opens a file, and decompresses and decodes it into buffered UTF-8 text.

use std::{
    fs::File,
    io::{self, Cursor, Read, Take},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::InputFile;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Real recordings and dumps expand 10 to 100 times. Only a decompression bomb nears gzip's limit of 1,000.
const MAX_EXPANSION: u64 = 500;
/// Up to this many bytes, there is no progress bar and no limit on expansion.
const SMALL: u64 = 4 << 20;
const CHUNK: usize = 1 << 18;

/// A bar for reading all of `files`, which is drawn if standard error is a terminal.
pub fn progress(files: &[InputFile]) -> ProgressBar {
    let size = |file: &InputFile| file.path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let (bar, template) = match files.iter().map(size).sum::<Option<u64>>() {
        Some(..SMALL) => return ProgressBar::hidden(),
        Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} read {bytes}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Refuses a stream that expands past [`MAX_EXPANSION`]. Each `Take` counts bytes, down from `u64::MAX`.
struct Gunzip<R>(Take<MultiGzDecoder<Take<R>>>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let [expanded, compressed] = [self.0.limit(), self.0.get_ref().get_ref().limit()].map(|left| u64::MAX - left);
        if expanded > SMALL.max(MAX_EXPANSION * compressed) {
            let cause = format!("the gzip stream expands more than {MAX_EXPANSION} times; unpack it first");
            return Err(io::Error::other(cause));
        }
        self.0.read(buffer)
    }
}

pub struct Text {
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    consumed: usize,
    /// The line of the first byte not yet consumed.
    pub line: u64,
    /// The white space consumed on that line. The YAML reader restores it, since indentation is significant.
    pub indent: usize,
    /// Whether the gzip stream ended early.
    pub truncated: bool,
}

impl Text {
    pub fn new(mut bytes: impl Read + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        bytes.by_ref().take(2).read_to_end(&mut start)?;
        let gzipped = start == GZIP_MAGIC;
        let bytes = Cursor::new(start).chain(bytes);
        let bytes: Box<dyn Read> = if gzipped {
            Box::new(Gunzip(MultiGzDecoder::new(bytes.take(u64::MAX)).take(u64::MAX)))
        } else {
            Box::new(bytes)
        };
        let reader = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
        Ok(Self { reader, buffer: Vec::new(), consumed: 0, line: 1, indent: 0, truncated: false })
    }

    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// At least doubles the buffer, so that parsing a long value again after each read stays linear. False at the end.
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

    /// The line of the byte at this offset in the buffer.
    pub fn line_at(&self, offset: usize) -> u64 {
        self.line + memchr::memchr_iter(b'\n', &self.buffered()[..offset]).count() as u64
    }

    pub fn consume(&mut self, count: usize) {
        self.line = self.line_at(count);
        self.consumed += count;
    }

    /// Skips white space, and returns the next byte without consuming it.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.buffered().first().copied() {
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
