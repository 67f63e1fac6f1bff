//! Starting one etcd, and what a failure says about its data.

use std::path::Path;
use std::time::Duration;

use super::client::{CLIENT_SOCKET, CLIENT_URL, EtcdClient};
use crate::config::{Config, Footprint};
use crate::control_plane::logs;
use crate::panics::blocking;
use crate::programs::{FoundProgram, Tool, Version};
use crate::supervise::{Child, Flags, Probe, ServerSpec, StartError};

const PEER_SOCKET: &str = "etcd-peer:0";
pub const PEER_URL: &str = "unix://etcd-peer:0";
pub const MEMBER: &str = "trueup";

/// An etcd that takes writes.
pub struct RunningEtcd {
    pub child: Child,
    pub client: EtcdClient,
    /// etcd's revision once it had replayed its log.
    pub revision: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum EtcdStartError {
    #[error(transparent)]
    Process(#[from] StartError),
    /// A log that was cut short leaves etcd running but ignoring writes.
    #[error("it takes no writes: {0}")]
    NoWrites(String),
}

impl EtcdStartError {
    /// Whether damaged files could be the cause. Only a trial on other data can tell that they are.
    pub fn may_be_damage(&self) -> bool {
        match self {
            Self::Process(StartError::Exited { code, cause }) => {
                *code != 0 && !blames_the_machine(cause)
            }
            Self::NoWrites(cause) => !blames_the_machine(cause),
            // With a log that names no member it runs, and never serves.
            Self::Process(StartError::NotReady { .. }) => true,
            Self::Process(StartError::Signalled(_) | StartError::Spawn(_)) => false,
        }
    }
}

/// Whether the words of etcd or its restorer name a cause with which the data may be perfectly good.
/// These are whole phrases: Go's "invalid memory address" and bbolt's "type/flags" do mean damage.
pub fn blames_the_machine(upstream_text: &str) -> bool {
    const PHRASES: [&str; 13] = [
        "no space left on device",
        "disk quota exceeded",
        "file too large",
        "read-only file system",
        "permission denied",
        "operation not permitted",
        "too many open files",
        "cannot allocate memory",
        "out of memory",
        "file already locked",
        "address already in use",
        "cannot be downgraded",
        "invalid downgrade",
    ];
    let text = upstream_text.to_lowercase();
    PHRASES.iter().any(|phrase| text.contains(phrase))
}

/// Runs etcd on `data` with its sockets in `folder`, and waits until it takes writes.
pub async fn start(
    config: &Config,
    program: &FoundProgram,
    data: &Path,
    folder: &Path,
) -> Result<RunningEtcd, EtcdStartError> {
    // A killed etcd leaves its sockets behind, and the next one would find them in use.
    for socket in [CLIENT_SOCKET, PEER_SOCKET].map(|name| folder.join(name)) {
        let _ = blocking(move || std::fs::remove_file(socket)).await;
    }
    let client = EtcdClient::new(folder.into());
    let command = Tool::Etcd.command(&program.path, &arguments(config, program.version, data));
    let spec = ServerSpec {
        log_rules: logs::ETCD,
        go_gc_percent: Some(config.control_plane.footprint.go_gc_percent()),
        timer_slack: config.control_plane.footprint == Footprint::Small,
        ..ServerSpec::new(
            Tool::Etcd.name(),
            command,
            folder.into(),
            probe(client.clone()),
        )
    };
    let mut child = spec.start().await?;
    let written = async {
        client.try_write().await?;
        client.status().await
    };
    match outcome_of(&mut child, written).await? {
        Ok(status) => Ok(RunningEtcd {
            child,
            client,
            revision: status.revision,
        }),
        Err(error) => {
            child.stop().await;
            Err(EtcdStartError::NoWrites(error.to_string()))
        }
    }
}

fn arguments(config: &Config, version: Version, data: &Path) -> Vec<String> {
    // It keeps this many writes in memory and replays them at a start.
    let snapshot_count = match config.control_plane.footprint {
        Footprint::Normal => 5000,
        Footprint::Small => 1000,
    };
    let mut flags = Flags::default();
    flags
        .set("name", MEMBER)
        .path("data-dir", data)
        .set("listen-client-urls", CLIENT_URL)
        .set("advertise-client-urls", CLIENT_URL)
        .set("listen-peer-urls", PEER_URL)
        .set("initial-advertise-peer-urls", PEER_URL)
        .set("initial-cluster", format!("{MEMBER}={PEER_URL}"))
        .set("logger", "zap")
        .set("log-level", "warn")
        .set("snapshot-count", snapshot_count)
        // Each is 64 MB.
        .set("max-wals", 2);
    // Later releases drop the flag, and would not start with it.
    if version < Version(3, 8, 0) {
        flags.set("max-snapshots", 2);
    }
    flags.with(&config.control_plane.extra_args.etcd)
}

fn probe(client: EtcdClient) -> Probe {
    Probe::new(move || {
        let client = client.clone();
        async move {
            client.status().await?;
            Ok(())
        }
    })
}

/// Awaits a request. If it fails because etcd is dying, how etcd ends says more than the broken connection.
pub async fn outcome_of<T>(
    child: &mut Child,
    request: impl Future<Output = anyhow::Result<T>>,
) -> Result<anyhow::Result<T>, StartError> {
    let answer = child.alongside(request).await?;
    if answer.is_err() {
        child
            .alongside(tokio::time::sleep(Duration::from_secs(1)))
            .await?;
    }
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_in_passing_does_not_blame_the_machine() {
        let cases = [
            (
                "panic: runtime error: invalid memory address or nil pointer dereference",
                false,
            ),
            (
                "panic: assertion failed: page 7: has unexpected type/flags: 0",
                false,
            ),
            (
                r#"restoring snapshot {"initial-memory-map-size": 0} Error: expected sha256"#,
                false,
            ),
            ("failed to open database: cannot allocate memory", true),
            ("fatal error: runtime: out of memory", true),
            (
                "failed to preallocate an initial WAL file: no space left on device",
                true,
            ),
            (
                "cluster cannot be downgraded (current version: 3.4.16 is lower than 3.5)",
                true,
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(blames_the_machine(text), expected, "{text}");
        }
    }
}
