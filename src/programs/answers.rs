//! What this process has learnt about copies of tools, so that it asks each one, and complains of each, only once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::catalog::Tool;
use super::version::Version;
use crate::disk::checksum_of;
use crate::object::Checksum;

/// Changes when the file is replaced.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProgramFile {
    path: PathBuf,
    size: u64,
    changed: (i64, i64),
}

/// `None` if it prints none. It is an error if the program cannot be run just now.
pub fn version_of(tool: Tool, path: &Path) -> anyhow::Result<Option<Version>> {
    static KNOWN: Mutex<BTreeMap<ProgramFile, Option<Version>>> = Mutex::new(BTreeMap::new());
    remembered(&KNOWN, path, || tool.printed_version(path))
}

pub fn digest_of(path: &Path) -> anyhow::Result<Checksum> {
    static KNOWN: Mutex<BTreeMap<ProgramFile, Checksum>> = Mutex::new(BTreeMap::new());
    remembered(&KNOWN, path, || Ok(checksum_of(File::open(path)?)?))
}

fn remembered<T: Copy>(
    known: &Mutex<BTreeMap<ProgramFile, T>>,
    path: &Path,
    find_out: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let metadata = path.metadata()?;
    let file = ProgramFile {
        path: path.into(),
        size: metadata.len(),
        changed: (metadata.ctime(), metadata.ctime_nsec()),
    };
    if let Some(answer) = locked(known).get(&file) {
        return Ok(*answer);
    }
    let answer = find_out()?;
    locked(known).insert(file, answer);
    Ok(answer)
}

/// Why each copy that one search met does not fit.
#[derive(Default)]
pub struct PassedOver(Vec<String>);

impl PassedOver {
    pub fn add(&mut self, why: String) {
        static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let is_news = locked(&LOGGED).insert(why.clone());
        if is_news {
            tracing::warn!("passing over a program: {why}");
        }
        self.0.push(why);
    }

    /// `lack` says what was not found.
    pub fn into_error(self, lack: String) -> anyhow::Error {
        if self.0.is_empty() {
            anyhow::anyhow!(lack)
        } else {
            anyhow::anyhow!("{lack} ({})", self.0.join("; "))
        }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
