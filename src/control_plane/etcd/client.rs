//! etcd's JSON gateway, over its Unix socket.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::server::CLIENT_SOCKET;
use crate::control_plane::blocking;

/// Long enough to rewrite a full database on a slow card.
const DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Client {
    /// etcd's working directory.
    pub folder: PathBuf,
}

pub struct Status {
    pub revision: u64,
    pub size: u64,
    pub in_use: u64,
    /// Its space alarm is raised.
    pub is_full: bool,
}

/// The gateway writes 64-bit numbers as strings, and leaves out zeros.
pub fn number(value: &Value) -> u64 {
    value
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

impl Client {
    /// Unlike asking for the alarms, this does not go through the log, so it costs no disk write.
    pub async fn status(&self) -> anyhow::Result<Status> {
        let status = self.call("maintenance/status", json!({})).await?;
        let mut errors = status["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        Ok(Status {
            revision: number(&status["header"]["revision"]),
            size: number(&status["dbSize"]),
            in_use: number(&status["dbSizeInUse"]),
            is_full: errors.any(|error| error.contains("NOSPACE")),
        })
    }

    /// Rewrites the database beside itself. It reads every page, so it also proves that they are sound.
    pub async fn defragment(&self) -> anyhow::Result<()> {
        self.call("maintenance/defragment", json!({}))
            .await
            .map(drop)
    }

    /// Sends a write that changes nothing through the log.
    pub async fn try_write(&self) -> anyhow::Result<()> {
        self.call(
            "kv/deleterange",
            json!({"key": BASE64_STANDARD.encode("/trueup/nothing")}),
        )
        .await
        .map(drop)
    }

    /// Copies the database as it is at one moment, with the checksum that etcd appends.
    pub async fn snapshot(&self, to: &Path) -> anyhow::Result<()> {
        let client = self.clone();
        let to = to.to_owned();
        // Decoding, hashing and writing take seconds, which the daemon's one runtime thread cannot spare.
        blocking(move || {
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(to)?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(client.stream_snapshot(&mut file))
        })
        .await
    }

    async fn stream_snapshot(&self, to: &mut File) -> anyhow::Result<()> {
        // Each block is hashed once the next has shown that it was not the checksum.
        let (mut hasher, mut last) = (Sha256::new(), Vec::new());
        self.stream("maintenance/snapshot", json!({}), |message| {
            hasher.update(&last);
            last =
                BASE64_STANDARD.decode(message["result"]["blob"].as_str().unwrap_or_default())?;
            Ok(to.write_all(&last)?)
        })
        .await?;
        ensure!(hasher.finalize()[..] == last, "etcd's snapshot broke off");
        Ok(())
    }

    pub async fn call(&self, method: &str, body: Value) -> anyhow::Result<Value> {
        let mut answer = None;
        self.stream(method, body, |message| {
            answer = Some(message);
            Ok(())
        })
        .await?;
        answer.context("etcd gave no answer")
    }

    async fn stream(
        &self,
        method: &str,
        body: Value,
        mut each: impl FnMut(Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let exchange = async {
            // By way of a descriptor, the address is short however long the folder's path is.
            let folder = File::open(&self.folder)?;
            let mut socket = UnixStream::connect(format!(
                "/proc/self/fd/{}/{}",
                folder.as_raw_fd(),
                CLIENT_SOCKET
            ))
            .await?;
            // The answer to HTTP/1.0 comes unframed: a JSON message a line, until the socket closes.
            let body = body.to_string();
            let head = format!(
                "POST /v3/{method} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            socket.write_all((head + &body).as_bytes()).await?;
            let mut lines = BufReader::new(socket).lines();
            while lines
                .next_line()
                .await?
                .is_some_and(|header| !header.is_empty())
            {}
            while let Some(line) = lines.next_line().await? {
                let message: Value = serde_json::from_str(&line)
                    .with_context(|| format!("etcd answered: {line:.200}"))?;
                if message.get("code").or(message.get("error")).is_some() {
                    bail!(
                        "{}",
                        message["message"]
                            .as_str()
                            .or(message["error"]["message"].as_str())
                            .unwrap_or(&line)
                    );
                }
                each(message)?;
            }
            Ok(())
        };
        tokio::time::timeout(DEADLINE, exchange)
            .await
            .context("etcd did not answer")?
    }
}
