//! The commands' end of the control socket.

use std::io::{self, BufRead, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::address;
use crate::status::{Reply, Request};

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("no daemon is running in {0}")]
    NoDaemon(PathBuf),
    #[error("permission denied on {0}; run this as root or as the daemon's user")]
    Denied(PathBuf),
    #[error("the daemon did not answer within {}; see its log", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("{0}")]
    Refused(String),
    #[error("cannot talk to the daemon at {0}: {1}")]
    Io(PathBuf, io::Error),
}

/// Blocks until the daemon of this state directory answers. Never returns `Reply::Refused`.
pub fn ask(state_dir: &Path, request: &Request, patience: Duration) -> Result<Reply, AskError> {
    match exchange(state_dir, request, patience) {
        Ok(Reply::Refused(why)) => Err(AskError::Refused(why)),
        Ok(reply) => Ok(reply),
        Err(error) => Err(explain(error, state_dir, patience)),
    }
}

fn exchange(state_dir: &Path, request: &Request, patience: Duration) -> io::Result<Reply> {
    let mut stream = match UnixStream::connect(address::short_path(state_dir)?) {
        Ok(stream) => stream,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
        Err(error) => connect_spare(state_dir).ok_or(error)?,
    };
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(&address::encode(request)?)?;
    let mut line = Vec::new();
    io::BufReader::new(stream).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Connects to the spare address. Anyone can take an abstract address, so only root and the directory's owner count as
/// the daemon.
fn connect_spare(state_dir: &Path) -> Option<UnixStream> {
    let stream = UnixStream::connect_addr(&address::spare(state_dir).ok()?).ok()?;
    let listener = rustix::net::sockopt::socket_peercred(&stream).ok()?.uid;
    let owner = state_dir.metadata().ok()?.uid();
    (listener.is_root() || listener.as_raw() == owner).then_some(stream)
}

fn explain(error: io::Error, state_dir: &Path, patience: Duration) -> AskError {
    match error.kind() {
        // The last three come from a daemon that stopped in mid-request.
        ErrorKind::NotFound
        | ErrorKind::ConnectionRefused
        | ErrorKind::ConnectionReset
        | ErrorKind::BrokenPipe
        | ErrorKind::UnexpectedEof => AskError::NoDaemon(state_dir.into()),
        ErrorKind::PermissionDenied => AskError::Denied(address::path(state_dir)),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => AskError::Silent(patience),
        _ => AskError::Io(address::path(state_dir), error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_not_reaching_the_daemon_has_its_message() {
        let absent = "no daemon is running in /state";
        for (kind, expected) in [
            (ErrorKind::NotFound, absent),
            (ErrorKind::ConnectionRefused, absent),
            (ErrorKind::ConnectionReset, absent),
            (ErrorKind::BrokenPipe, absent),
            (ErrorKind::UnexpectedEof, absent),
            (
                ErrorKind::PermissionDenied,
                "permission denied on /state/control.sock; run this as root or as the daemon's user",
            ),
            (
                ErrorKind::WouldBlock,
                "the daemon did not answer within 30s; see its log",
            ),
            (
                ErrorKind::InvalidData,
                "cannot talk to the daemon at /state/control.sock: cause",
            ),
        ] {
            let error = io::Error::new(kind, "cause");
            let explained = explain(error, Path::new("/state"), Duration::from_secs(30));
            assert_eq!(explained.to_string(), expected, "{kind:?}");
        }
    }
}
