//! One writer to a state directory at a time.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::atomic::create_private_dir;

/// Held until dropped, or until the process dies. The lock is on the directory itself, so there is no
/// file to go stale or be removed, and a read-only disk can be locked too.
#[derive(Debug)]
pub struct StateLock {
    _directory: File,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{path} is locked by another trueup; stop that one, or choose another state directory")]
    Held { path: PathBuf },
    #[error("cannot use the state directory {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl StateLock {
    /// Creates the directory if need be, and closes it to other users.
    pub fn acquire(state_dir: &Path) -> Result<Self, LockError> {
        let failed = |cause| LockError::Io {
            path: state_dir.into(),
            cause,
        };
        create_private_dir(state_dir).map_err(failed)?;
        let directory = File::open(state_dir).map_err(failed)?;
        match directory.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(LockError::Held {
                    path: state_dir.into(),
                });
            }
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
        if let Err(error) = close_to_others(&directory) {
            tracing::warn!(
                "{} is open to other users and cannot be closed: {error}",
                state_dir.display()
            );
        }
        Ok(Self {
            _directory: directory,
        })
    }
}

fn close_to_others(directory: &File) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    match directory.metadata()?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode if mode & STICKY != 0 => Err(io::Error::other("it is a shared directory")),
        _ => directory.set_permissions(Permissions::from_mode(0o700)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_holder_is_refused_and_the_directory_is_made_private() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        let _held = StateLock::acquire(folder.path()).unwrap();
        assert!(matches!(
            StateLock::acquire(folder.path()),
            Err(LockError::Held { .. })
        ));
        assert_eq!(
            folder.path().metadata().unwrap().permissions().mode() & 0o777,
            0o700
        );
    }
}
