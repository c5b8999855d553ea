//! Reads objects and watch events from files, as people and kubectl save them.
//!
//! JSON or YAML, gzipped or not: single objects, Lists, watch events, and recordings.

mod document;
mod entry;
pub mod format;
mod json;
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

use headroom_model::{Key, Kind, Timestamp};

use self::document::Documents;
pub use self::entry::{Entry, InputError, LastApplied, Origin};

/// Reports this much later than the median one still count as made by a right clock.
const CLOCK_SPREAD: std::time::Duration = std::time::Duration::from_secs(300);

/// When a file with no times of its own was saved, judged by each node's last report. A minority of wrong clocks does
/// not move it.
pub fn time_of_dump(reports: impl IntoIterator<Item = (Key, Timestamp)>) -> Option<Timestamp> {
    let mut reports = Vec::from_iter(reports);
    reports.sort_by_key(|(_, time)| *time);
    let latest =
        reports.get(reports.len().saturating_sub(1) / 2)?.1.checked_add(CLOCK_SPREAD).unwrap_or(Timestamp::MAX);
    let (credible, ahead) = reports.split_at(reports.partition_point(|(_, time)| *time <= latest));
    let now = credible.last()?.1;
    if let Some((node, time)) = ahead.last() {
        let count = ahead.len();
        tracing::warn!(
            "the time is taken to be {now}, from most reports; {count} are dated later, such as {node}'s at {time}"
        );
    }
    Some(now)
}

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
    /// `-` is standard input. Objects of other kinds than `kinds` are skipped. A long read shows its progress if standard
    /// error is a terminal.
    pub fn open(path: &Path, kinds: &[&'static Kind]) -> Result<Self, InputError> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let bytes = source::open(path).map_err(|error| Origin::file(&name).fault(error))?;
        Ok(Self::new(&name, bytes, kinds))
    }

    /// `name` is what messages call it.
    pub fn new(name: &str, bytes: impl Read + Send + 'static, kinds: &[&'static Kind]) -> Self {
        let (sender, messages) = sync_channel(2);
        let (file, kinds) = (Origin::file(name), kinds.to_vec());
        thread::spawn(move || read(file, bytes, &kinds, &sender));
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

fn read(file: Origin, bytes: impl Read + 'static, kinds: &[&'static Kind], sender: &SyncSender<Vec<Message>>) {
    let mut batch = Vec::new();
    let mut deliver = |entry| {
        batch.push(Message::Entry(entry));
        batch.len() < BATCH || sender.send(std::mem::take(&mut batch)).is_ok()
    };
    let parse = || {
        let mut documents = Documents::new(file.clone(), kinds, &mut deliver);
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
