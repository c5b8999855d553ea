//! The input and the output files of `replay` and `advise`.

use std::{
    fs,
    io::Cursor,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use headroom_input::Input;
use headroom_model::{Kind, Options};

use super::{synthetic, words::file_name};

/// Opens the files as one input, or with none the synthetic week. Also returns a name for a page's title.
pub fn open(files: &[PathBuf], kinds: &[&'static Kind], options: &Options) -> Result<(Input, String)> {
    let name = match files {
        [] => {
            let week = Cursor::new(synthetic::week(&options.slo_config));
            return Ok((Input::new(synthetic::NAME, week, kinds), synthetic::NAME.into()));
        }
        [file] => file_name(file),
        [first, rest @ ..] => format!("{} and {} more", file_name(first), rest.len()),
    };
    Ok((Input::open_all(files, kinds)?, name))
}

/// Refuses an output file that is one of the inputs.
pub fn check_output<'a>(flag: &str, output: Option<&Path>, inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let Some(output) = output.and_then(|path| path.canonicalize().ok()) else { return Ok(()) };
    // In a folder of recordings, any of them could be the output.
    let named = Vec::from_iter(inputs.filter(|path| *path != Path::new("-")).cloned());
    let in_folders = named.iter().filter(|path| path.is_dir()).flat_map(|path| headroom_input::files(&[path]));
    let paths = named.iter().cloned().chain(in_folders.flatten().map(|file| file.path));
    let mut inputs = paths.filter_map(|path| path.canonicalize().ok());
    ensure!(inputs.all(|input| input != output), "{flag} names an input, which it would overwrite");
    Ok(())
}

pub fn save(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
