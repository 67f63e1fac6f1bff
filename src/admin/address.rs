//! Where the control socket is, and how a message goes over it. Both of its ends need to know.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::disk::SocketPath;

const NAME: &str = "control.sock";

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join(NAME)
}

/// The socket's `path`, in a form that fits a socket address.
pub fn short_path(state_dir: &Path) -> io::Result<SocketPath> {
    SocketPath::new(state_dir, NAME)
}

/// An abstract address, which needs no disk, for a state directory that takes no new file.
pub fn spare(state_dir: &Path) -> io::Result<SocketAddr> {
    let folder = state_dir.metadata()?;
    SocketAddr::from_abstract_name(format!("trueup/{}/{}", folder.dev(), folder.ino()))
}

/// One line of JSON.
pub fn encode(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
