//! The daemon's end of the control socket: one line of JSON each way, for the daemon's user and root alone.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::accept::accept_all;
use super::address;
use crate::status::{Handle, Reply, Request};

const LONGEST_REQUEST: u64 = 64 << 10;
const RELOAD_TIME: Duration = Duration::from_secs(20);
const TRANSFER_TIME: Duration = Duration::from_secs(10);
const ROOT: u32 = 0;

/// Brings the running config up to date with its files.
pub type Reload = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// The daemon's socket. Its file is removed on drop.
pub struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl ControlSocket {
    pub fn bind(state_dir: &Path) -> anyhow::Result<Self> {
        let path = address::path(state_dir);
        // Under the state lock, a socket that is already there is a dead daemon's.
        let _ = fs::remove_file(&path);
        let listener = bind_file(state_dir)
            .or_else(|error| bind_spare(state_dir).map_err(|_| error))
            .with_context(|| format!("cannot open the control socket {}", path.display()))?;
        Ok(Self { listener, path })
    }

    /// Answers requests, and never returns.
    pub async fn serve(&self, reconciler: &Handle, reload: &Reload) {
        let converse = |(stream, _)| {
            let reconciler = reconciler.clone();
            let reload = reload.clone();
            async move {
                // A caller that has gone cannot be told.
                let _ = answer(stream, reconciler, reload).await;
            }
        };
        accept_all(|| self.listener.accept(), converse).await;
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn bind_file(state_dir: &Path) -> io::Result<UnixListener> {
    // By reference: tokio drops a path that it is given before it binds, which would close the folder.
    let short_path = address::short_path(state_dir)?;
    let listener = UnixListener::bind(&short_path)?;
    fs::set_permissions(address::path(state_dir), Permissions::from_mode(0o600))?;
    Ok(listener)
}

fn bind_spare(state_dir: &Path) -> io::Result<UnixListener> {
    let listener = std::os::unix::net::UnixListener::bind_addr(&address::spare(state_dir)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

async fn answer(mut stream: UnixStream, reconciler: Handle, reload: Reload) -> io::Result<()> {
    let caller = stream.peer_cred()?.uid();
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader.take(LONGEST_REQUEST));
    let mut line = Vec::new();
    timeout(TRANSFER_TIME, reader.read_until(b'\n', &mut line)).await??;
    let reply = match admit(&line, caller, rustix::process::geteuid().as_raw()) {
        Ok(request) => tokio::select! {
            reply = pass_on(request, &reconciler, &reload) => reply,
            _hung_up = reader.read_u8() => return Ok(()),
        },
        Err(refusal) => Reply::Refused(refusal.to_string()),
    };
    timeout(TRANSFER_TIME, writer.write_all(&address::encode(&reply)?)).await?
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum BadRequest {
    #[error("permission denied: only the daemon's user and root may ask")]
    OtherUser,
    #[error(
        "the daemon (trueup {}) does not know this request; restart it if trueup was upgraded",
        env!("CARGO_PKG_VERSION")
    )]
    Unknown,
}

fn admit(line: &[u8], caller_uid: u32, own_uid: u32) -> Result<Request, BadRequest> {
    // The file's mode says the same, but is set only after the socket exists; a spare address has none.
    if caller_uid != ROOT && caller_uid != own_uid {
        return Err(BadRequest::OtherUser);
    }
    serde_json::from_slice(line).map_err(|_| BadRequest::Unknown)
}

async fn pass_on(request: Request, reconciler: &Handle, reload: &Reload) -> Reply {
    // Whoever edits the config and then waits for convergence means the edited config.
    if matches!(
        request,
        Request::Sync
            | Request::Fetch
            | Request::SyncNow
            | Request::Render { .. }
            | Request::Wait { .. }
    ) {
        let reloaded = timeout(RELOAD_TIME, reload()).await;
        if reloaded.is_err() {
            return Reply::Refused(
                "the daemon is still reading or saving its config; check its disks".into(),
            );
        }
    }
    reconciler.ask(request).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_requests_of_root_and_the_daemons_user_are_admitted() {
        let sync = r#"{"command":"sync"}"#;
        for (line, caller, refusal) in [
            (sync, 0, None),
            (sync, 1000, None),
            (sync, 1001, Some(BadRequest::OtherUser)),
            ("not JSON", 1001, Some(BadRequest::OtherUser)),
            ("not JSON", 1000, Some(BadRequest::Unknown)),
            ("", 1000, Some(BadRequest::Unknown)),
            (r#"{"command":"reboot"}"#, 0, Some(BadRequest::Unknown)),
            (r#"{"command":"history"}"#, 0, Some(BadRequest::Unknown)),
        ] {
            assert_eq!(
                admit(line.as_bytes(), caller, 1000).err(),
                refusal,
                "{line} from {caller}"
            );
        }
    }

    /// After an upgrade, the new commands speak to the old daemon until it is restarted.
    #[test]
    fn requests_keep_their_released_form() {
        for line in [
            r#"{"command":"ping"}"#,
            r#"{"command":"status"}"#,
            r#"{"command":"objects","target":"shop"}"#,
            r#"{"command":"wait","timeout":{"secs":5,"nanos":0},"healthy":true}"#,
            r#"{"command":"pause","stack":"shop","duration":null,"reason":"a\nb"}"#,
            r#"{"command":"resume","stack":null}"#,
            r#"{"command":"prune","target":"Namespace/old","confirm":true}"#,
            r#"{"command":"history","stack":"shop"}"#,
            r#"{"command":"rollback","stack":"shop","revision":4}"#,
        ] {
            let request = admit(line.as_bytes(), 0, 0).unwrap();
            assert_eq!(
                address::encode(&request).unwrap(),
                format!("{line}\n").as_bytes()
            );
        }
    }
}
