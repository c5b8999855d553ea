//! The folder of a recorder that rotates its files.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use headroom_model::Timestamp;

/// A file's name, which has its start time and sorts by it.
const NAME: &str = "headroom-%Y%m%dT%H%M%S%.3f%z.jsonl.gz";

pub struct Folder {
    path: PathBuf,
    period: Duration,
    keep: Option<u32>,
    /// Two recorders would write recordings that overlap, which cannot be read together.
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path, period: Duration, keep: Option<u32>) -> Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        let lock = created.and_then(|()| File::create(path.join(".lock")));
        let lock = lock.with_context(|| format!("cannot use {} as a folder for recordings", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another recorder is writing to {}", path.display()),
            Err(TryLockError::Error(error)) => tracing::warn!("cannot lock {}: {error}", path.display()),
            Ok(()) => {}
        }
        Ok(Self { path: path.into(), period, keep, _lock: lock })
    }

    /// The path for a recording that starts now. It first deletes those that have expired.
    pub fn rotate(&self, now: Timestamp) -> io::Result<PathBuf> {
        let names = fs::read_dir(&self.path)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut files: Vec<_> = names.filter_map(|name| Some((Timestamp::strptime(NAME, &name).ok()?, name))).collect();
        files.sort();
        let starts: Vec<_> = files.iter().map(|(start, _)| *start).collect();
        for (_, name) in &files[..self.keep.map_or(0, |keep| expired(&starts, now, self.period, keep))] {
            fs::remove_file(self.path.join(name))
                .unwrap_or_else(|error| tracing::warn!("cannot delete {name}: {error}"));
        }
        Ok(self.path.join(now.strftime(NAME).to_string()))
    }
}

/// How many of the oldest files to delete. One stays if it is among the `keep` newest, or if it reaches into the last
/// `keep` periods. So neither a recorder that keeps restarting nor one that was down for long loses its history.
fn expired(starts: &[Timestamp], now: Timestamp, period: Duration, keep: u32) -> usize {
    let horizon = now.checked_sub(period.saturating_mul(keep)).unwrap_or(Timestamp::MIN);
    let ended_before = starts.iter().skip(1).take_while(|next| **next <= horizon).count();
    ended_before.min(starts.len().saturating_sub(keep as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_and_downtime_do_not_shorten_the_history() {
        let hour = |hour: &i64| Timestamp::from_second(hour * 3600).unwrap();
        let expired = |starts: &[i64], now| {
            expired(&Vec::from_iter(starts.iter().map(hour)), hour(&now), Duration::from_secs(86_400), 2)
        };
        assert_eq!(expired(&[0, 24], 48), 0);
        assert_eq!(expired(&[0, 24, 48, 72], 96), 2);
        assert_eq!(expired(&[0, 24, 25, 26, 27, 28], 29), 0);
        assert_eq!(expired(&[0, 24, 48], 1000), 1);
    }
}
