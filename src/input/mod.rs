//! Reads objects and watch events from files, as people and kubectl save them.
//!
//! JSON or YAML, gzipped or not: single objects, Lists, watch events, and recordings.

mod document;
mod entry;
pub mod format;
mod json;
mod slim;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

use std::{
    collections::BTreeMap,
    io::Read,
    path::Path,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
};

use headroom_model::Timestamp;

use self::document::Documents;
pub use self::{
    entry::{Entry, InputError, Origin},
    slim::{EachView, each_view, slim},
};

/// Entries cross from the reading thread this many at a time.
const BATCH: usize = 256;

/// The entries of one file, in order. It ends after its first error.
pub struct Input {
    messages: Receiver<Vec<Message>>,
    batch: std::vec::IntoIter<Message>,
    notes: Notes,
    name: String,
    is_empty: bool,
}

/// What a file held besides its entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// Objects of kinds that Headroom does not read, by kind.
    pub skipped: BTreeMap<String, u64>,
    /// Where a recording or a stream of events breaks off.
    pub cut_off: Option<Origin>,
    /// When a recording was stopped.
    pub end: Option<Timestamp>,
}

enum Message {
    Entry(Entry),
    End(Result<Notes, InputError>),
}

impl Input {
    /// `-` is standard input. A long read shows its progress if standard error is a terminal.
    pub fn open(path: &Path) -> Result<Self, InputError> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let bytes = source::open(path).map_err(|error| Origin::file(&name).fault(error))?;
        Ok(Self::new(&name, bytes))
    }

    /// `name` is what messages call it.
    pub fn new(name: &str, bytes: impl Read + Send + 'static) -> Self {
        let (sender, messages) = sync_channel(2);
        let file = Origin::file(name);
        thread::spawn(move || read(file, bytes, &sender));
        Self { messages, batch: Vec::new().into_iter(), notes: Notes::default(), name: name.into(), is_empty: true }
    }

    /// Known once every entry has been taken.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// For a file that was taken for a whole cluster: refuses it if it held nothing, and warns if it was cut off.
    pub fn conclude(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_empty, "{} has no object that Headroom reads", self.name);
        if let Some(cut) = &self.notes.cut_off {
            tracing::warn!("{cut}: the input is cut off here, and was read up to the cut");
        }
        Ok(())
    }
}

impl Iterator for Input {
    type Item = Result<Entry, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.batch.next() {
                Some(Message::Entry(entry)) => {
                    self.is_empty = false;
                    return Some(Ok(entry));
                }
                Some(Message::End(Ok(notes))) => self.notes = notes,
                Some(Message::End(Err(error))) => return Some(Err(error)),
                None => self.batch = self.messages.recv().ok()?.into_iter(),
            }
        }
    }
}

fn read(file: Origin, bytes: impl Read + 'static, sender: &SyncSender<Vec<Message>>) {
    let mut batch = Vec::new();
    let mut deliver = |entry| {
        batch.push(Message::Entry(entry));
        batch.len() < BATCH || sender.send(std::mem::take(&mut batch)).is_ok()
    };
    let parse = || {
        let mut documents = Documents::new(file.clone(), &mut deliver);
        let mut text = source::Text::new(bytes).map_err(|error| file.fault(error))?;
        match text.peek().map_err(|error| file.fault(error))? {
            Some(b'{' | b'[') => json::read(text, &mut documents),
            _ => yaml::read(text, &mut documents),
        }
        .map(|()| documents.finish())
    };
    // Without its last message, half a file would pass for a whole one.
    let end = headroom_runtime::contain(parse).unwrap_or_else(|panic| Err(file.fault(panic)));
    batch.push(Message::End(end));
    sender.send(batch).ok();
}
