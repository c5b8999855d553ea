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
        let bytes: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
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

    pub fn consume(&mut self, count: usize) {
        self.line += line_breaks(&self.held()[..count]);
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

fn line_breaks(text: &[u8]) -> u64 {
    text.iter().filter(|byte| **byte == b'\n').count() as u64
}
