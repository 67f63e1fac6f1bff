//! The daemon's state directory as root sees it: files that another user chooses.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, openat};

pub use crate::disk::Owner;

/// Opens a file below the state directory only if its owner could have read it too: it is a plain file of that user's,
/// and no link leads to it.
pub fn open(state_dir: &Path, file: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
    let mut opened = File::from(rustix::fs::open(
        state_dir,
        flags | OFlags::DIRECTORY,
        Mode::empty(),
    )?);
    let owner = opened.metadata()?.uid();
    for part in file.strip_prefix(state_dir).map_err(io::Error::other)? {
        // Opening a named pipe would otherwise wait for a writer.
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        opened = openat(&opened, part, flags, Mode::empty())?.into();
    }
    let found = opened.metadata()?;
    if !found.is_file() || found.uid() != owner {
        return Err(io::Error::other(
            "it is not a plain file of the daemon's user",
        ));
    }
    Ok(opened)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_plain_file_with_no_link_on_the_way_is_opened() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().join(name);
        fs::create_dir(at("pki")).unwrap();
        fs::write(at("pki/plain"), "").unwrap();
        symlink("plain", at("pki/link")).unwrap();
        symlink("pki", at("linked")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, at("pki/pipe"), Mode::RWXU).unwrap();
        assert!(open(root.path(), &at("pki/plain")).is_ok());
        for name in ["pki/link", "linked/plain", "pki/pipe", "pki"] {
            assert!(open(root.path(), &at(name)).is_err(), "{name}");
        }
    }
}
