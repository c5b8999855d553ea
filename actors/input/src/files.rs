//! Finds the files that paths name, and puts recordings in the order of time.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use headroom_model::Timestamp;

use super::{InputError, Origin, format, source::Text};

const EXTENSIONS: [&str; 4] = ["json", "jsonl", "yaml", "yml"];
/// A folder with more entries than this, at any depth, was probably named by mistake.
const MAX_FOLDER_ENTRIES: usize = 100_000;

/// One file to read. `-` is standard input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputFile {
    pub path: PathBuf,
    /// When it starts, if it is a recording in a regular file.
    pub start: Option<Timestamp>,
}

impl InputFile {
    fn new(path: PathBuf) -> Self {
        Self { start: start_of(&path), path }
    }

    pub(super) fn origin(&self) -> Origin {
        origin_of(&self.path)
    }
}

pub(super) fn origin_of(path: &Path) -> Origin {
    if path == Path::new("-") { Origin::file("standard input") } else { Origin::file(&path.display().to_string()) }
}

/// Each file once: manifests and dumps in the order given, and then recordings by their start.
///
/// A folder stands for its JSON and YAML files, gzipped or not, at any depth and in name order, but not for hidden ones.
/// If some of those are recordings, it stands for the recordings alone.
pub fn files(paths: &[impl AsRef<Path>]) -> Result<Vec<InputFile>, InputError> {
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let failed = |error| origin_of(path).error(error);
        if path != Path::new("-") && path.metadata().map_err(failed)?.is_dir() {
            files.extend(folder(path).map_err(failed)?);
        } else {
            files.push(InputFile::new(path.into()));
        }
    }
    let mut seen = BTreeSet::new();
    files.retain(|file| seen.insert(file.path.canonicalize().unwrap_or_else(|_| file.path.clone())));
    files.sort_by_key(|file| file.start);
    Ok(files)
}

fn folder(root: &Path) -> io::Result<Vec<InputFile>> {
    let (mut folders, mut paths, mut entries) = (vec![root.to_owned()], BTreeSet::new(), 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            entries += 1;
            if entries > MAX_FOLDER_ENTRIES {
                return Err(io::Error::other(format!("the folder has more than {MAX_FOLDER_ENTRIES} entries")));
            }
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
            // A link to a file is read, as in a mounted ConfigMap. A link to a folder is not, since it could be a loop.
            if name.starts_with('.') {
                continue;
            } else if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if EXTENSIONS.contains(&extension) && entry.path().is_file() {
                paths.insert(entry.path());
            }
        }
    }
    if paths.is_empty() {
        return Err(io::Error::other("the folder has no .json, .jsonl, .yaml or .yml file, gzipped or not"));
    }
    let (recordings, others): (Vec<_>, Vec<_>) =
        paths.into_iter().map(InputFile::new).partition(|it| it.start.is_some());
    if recordings.is_empty() {
        return Ok(others);
    }
    others.iter().for_each(|file| tracing::warn!("{} is left out: it is not a recording", file.origin()));
    Ok(recordings)
}

/// A pipe can be read only once, so it is not looked into.
fn start_of(path: &Path) -> Option<Timestamp> {
    let mut text = Text::new(path.is_file().then(|| fs::File::open(path).ok())??).ok()?;
    text.read_more().ok()?;
    format::start(text.buffered())
}
