//! Atomic, durable writes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown, lchown};
use std::path::Path;

use anyhow::Context;

/// After a crash the file holds either its old bytes or the new ones. It is private to its folder's owner.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_parts(path, &[bytes])
}

/// Writes a file that follows from others. It leaves the disk alone if the file is right, and creates its folder.
pub fn write_if_changed(path: &Path, text: &str) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    create_private_dir(folder_of(path))
        .and_then(|()| write_atomic(path, text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn write_parts(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    // A fixed name, so that crashes leave at most one leftover a file.
    let draft = folder_of(path).join(format!(".{}.draft", name.display()));
    let _ = fs::remove_file(&draft);
    let written = write_draft(&draft, parts).and_then(|()| commit_draft(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}

fn write_draft(draft: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(draft)?;
    for part in parts {
        file.write_all(part)?;
    }
    inherit_owner(draft)
}

/// Gives a finished draft its real name, on the same file system. Both bytes and name are then durable.
pub fn commit_draft(draft: &Path, path: &Path) -> io::Result<()> {
    sync(draft)?;
    fs::rename(draft, path)?;
    sync(folder_of(path))
}

/// Waits until a file's bytes, or the names in a folder, are on the disk.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Creates a folder, and those above it, for their owner alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_private_dir(folder_of(path))?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => {
            return Ok(());
        }
        made => made?,
    }
    inherit_owner(path)?;
    sync(folder_of(path))
}

/// Creates or empties a file that only its owner can read.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
}

/// Makes a file or a tree durable, and gives it to the owner of the state directory, who need not be the
/// root that made it.
pub fn hand_over(path: &Path, state_dir: &fs::Metadata) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.uid() != state_dir.uid() && rustix::process::geteuid().is_root() {
        lchown(path, Some(state_dir.uid()), Some(state_dir.gid()))?;
    }
    if found.is_dir() {
        for entry in fs::read_dir(path)? {
            hand_over(&entry?.path(), state_dir)?;
        }
    }
    if found.is_dir() || found.is_file() {
        sync(path)?;
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// What root writes into the daemon's folder must stay usable by the daemon.
fn inherit_owner(path: &Path) -> io::Result<()> {
    let folder = fs::metadata(folder_of(path))?;
    if rustix::process::geteuid().is_root() && folder.uid() != 0 {
        chown(path, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}
