//! Atomic, durable writes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

/// After a crash the file holds either its old bytes or the new ones. It is private to its folder's owner.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_parts(path, &[bytes])
}

pub(super) fn write_parts(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = folder_of(path);
    // A fixed name, so that crashes leave at most one leftover a file.
    let draft = folder.join(format!(
        ".{}.draft",
        path.file_name().unwrap_or_default().display()
    ));
    let _ = fs::remove_file(&draft);
    let name = draft.file_name().unwrap_or_default();
    let mut file = tempfile::Builder::new()
        .prefix(name)
        .rand_bytes(0)
        .tempfile_in(folder)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    inherit_owner(file.path())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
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
    File::open(folder_of(path))?.sync_all()
}

/// Moves a damaged file out of the way, keeping it for inspection, and says so.
pub fn set_aside(path: &Path, why: &str) -> io::Result<PathBuf> {
    let aside = path.with_added_extension("damaged");
    fs::rename(path, &aside)?;
    tracing::warn!(
        "{} is damaged ({why}); it was set aside as {}",
        path.display(),
        aside.display()
    );
    Ok(aside)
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
