//! Moving files out of the way without losing them.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Moves a file that can be rebuilt to `PATH.damaged`, in place of an earlier one, and says so.
pub fn set_aside(path: &Path, why: &str) -> io::Result<()> {
    let aside = path.with_added_extension("damaged");
    fs::rename(path, &aside)?;
    tracing::warn!(
        "{} is damaged ({why}); it was set aside as {}",
        path.display(),
        aside.display()
    );
    Ok(())
}

/// A place for what cannot be rebuilt, such as keys: the first of `PATH.LABEL-1`, `PATH.LABEL-2`… that is free.
pub fn numbered_aside(path: &Path, label: &str) -> PathBuf {
    (1..)
        .map(|number| path.with_added_extension(format!("{label}-{number}")))
        .find(|name| name.symlink_metadata().is_err())
        .unwrap_or_default()
}
