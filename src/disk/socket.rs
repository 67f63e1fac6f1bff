//! Unix sockets in folders of any depth.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// `sockaddr_un` holds no more.
const LONGEST_ADDRESS: usize = 107;

/// A path to a socket that is short enough to bind or connect to. It is valid until this is dropped.
pub struct SocketPath {
    path: PathBuf,
    _open_folder: Option<OwnedFd>,
}

impl SocketPath {
    /// A path that is too long is replaced by one through `/proc/self/fd`.
    pub fn new(folder: &Path, name: &str) -> io::Result<Self> {
        let path = folder.join(name);
        if path.as_os_str().len() <= LONGEST_ADDRESS {
            return Ok(Self {
                path,
                _open_folder: None,
            });
        }
        let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            path: format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into(),
            _open_folder: Some(folder),
        })
    }
}

impl AsRef<Path> for SocketPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_socket_in_a_deep_folder_is_bound_and_reached() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("deep".repeat(40));
        std::fs::create_dir(&folder).unwrap();
        let _listener = UnixListener::bind(SocketPath::new(&folder, "sock").unwrap()).unwrap();
        assert!(folder.join("sock").exists());
        UnixStream::connect(SocketPath::new(&folder, "sock").unwrap()).unwrap();
    }
}
