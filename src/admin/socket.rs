//! The control socket: one line of JSON each way, for the daemon's user and root alone.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixStream as BlockingStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use rustix::fs::{Mode, OFlags};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::Reload;
use crate::status::{Handle, Reply, Request};

const NAME: &str = "control.sock";
const LONGEST_REQUEST: u64 = 64 << 10;
const RELOAD_TIME: Duration = Duration::from_secs(20);
const TRANSFER_TIME: Duration = Duration::from_secs(10);

/// A socket's address holds 107 bytes, so a longer one is reached through its open folder.
fn at_address<T>(state_dir: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = state_dir.join(NAME);
    if path.as_os_str().len() <= 107 {
        return open(&path);
    }
    let folder = rustix::fs::open(state_dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    open(Path::new(&format!(
        "/proc/self/fd/{}/{NAME}",
        folder.as_raw_fd()
    )))
}

/// For a state directory that takes no new file: an abstract address, which needs no disk.
fn spare_address(state_dir: &Path) -> io::Result<SocketAddr> {
    let folder = fs::metadata(state_dir)?;
    SocketAddr::from_abstract_name(format!("trueup/{}/{}", folder.dev(), folder.ino()))
}

fn bind_spare(state_dir: &Path) -> io::Result<UnixListener> {
    let socket = std::os::unix::net::UnixListener::bind_addr(&spare_address(state_dir)?)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket)
}

/// Anyone can take an abstract address, so only root and the directory's owner count as the daemon.
fn connect_spare(state_dir: &Path) -> Option<BlockingStream> {
    let stream = BlockingStream::connect_addr(&spare_address(state_dir).ok()?).ok()?;
    let listener = rustix::net::sockopt::socket_peercred(&stream).ok()?.uid;
    (listener.is_root() || listener.as_raw() == fs::metadata(state_dir).ok()?.uid())
        .then_some(stream)
}

pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    pub fn bind(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join(NAME);
        // Under the state lock, a socket that is already there is a dead daemon's.
        let _ = fs::remove_file(&path);
        let socket = at_address(state_dir, |address| UnixListener::bind(address))
            .and_then(|socket| {
                fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| socket)
            })
            .or_else(|error| bind_spare(state_dir).map_err(|_| error))
            .with_context(|| format!("cannot open the control socket {}", path.display()))?;
        Ok(Self { socket, path })
    }

    pub async fn serve(&self, daemon: &Handle, reload: &Reload) {
        let answer = |(stream, _)| {
            let (daemon, reload) = (daemon.clone(), reload.clone());
            async move { drop(answer(stream, daemon, reload).await) }
        };
        super::accept_all(|| self.socket.accept(), answer).await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn answer(mut stream: UnixStream, daemon: Handle, reload: Reload) -> io::Result<()> {
    let caller = stream.peer_cred()?.uid();
    let (reader, mut writer) = stream.split();
    let (mut reader, mut line) = (BufReader::new(reader.take(LONGEST_REQUEST)), Vec::new());
    timeout(TRANSFER_TIME, reader.read_until(b'\n', &mut line)).await??;
    let reply = match serde_json::from_slice(&line) {
        // The file's mode says the same, but is set only after the socket exists; a spare one has none.
        _ if caller != 0 && caller != rustix::process::geteuid().as_raw() => {
            Reply::Refused("permission denied: only the daemon's user and root may ask".into())
        }
        Ok(request) => tokio::select! {
            reply = pass_on(request, &daemon, &reload) => reply,
            _gave_up = reader.read_u8() => return Ok(()),
        },
        Err(_) => Reply::Refused(format!(
            "the daemon (trueup {}) does not know this request; restart it if trueup was upgraded",
            env!("CARGO_PKG_VERSION")
        )),
    };
    timeout(TRANSFER_TIME, writer.write_all(&encode(&reply)?)).await?
}

async fn pass_on(request: Request, daemon: &Handle, reload: &Reload) -> Reply {
    // Whoever edits the config and then waits for convergence means the edited config.
    if matches!(request, Request::Sync | Request::Wait { .. }) {
        let reloaded = timeout(RELOAD_TIME, reload()).await;
        if reloaded.is_err() {
            return Reply::Refused(
                "the daemon is still reading or saving its config; check its disks".into(),
            );
        }
    }
    daemon.ask(request).await
}

fn encode(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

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
    let exchange = |address: &Path| {
        let mut stream = match BlockingStream::connect(address) {
            Err(error) if error.kind() != ErrorKind::PermissionDenied => {
                connect_spare(state_dir).ok_or(error)
            }
            connected => connected,
        }?;
        stream.set_read_timeout(Some(patience))?;
        stream.write_all(&encode(request)?)?;
        let mut line = Vec::new();
        io::BufReader::new(stream).read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line)?)
    };
    match at_address(state_dir, exchange) {
        Ok(Reply::Refused(why)) => Err(AskError::Refused(why)),
        Ok(reply) => Ok(reply),
        Err(error) => Err(match error.kind() {
            ErrorKind::NotFound
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::BrokenPipe
            | ErrorKind::UnexpectedEof => AskError::NoDaemon(state_dir.into()),
            ErrorKind::PermissionDenied => AskError::Denied(state_dir.join(NAME)),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => AskError::Silent(patience),
            _ => AskError::Io(state_dir.join(NAME), error),
        }),
    }
}
