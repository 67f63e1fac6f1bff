//! etcd's JSON gateway, over its Unix socket.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::TryStreamExt;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::AsyncBufReadExt;
use tokio::net::UnixStream;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use crate::disk::{SocketPath, create_private_file};
use crate::panics::blocking;

/// The socket's name. etcd wants a port even in the name of a socket.
pub const CLIENT_SOCKET: &str = "etcd-client:0";
pub const CLIENT_URL: &str = "unix://etcd-client:0";
/// The time for a request, which is long enough to rewrite a full database on a slow card.
const DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct EtcdClient {
    /// etcd's working directory.
    folder: PathBuf,
}

pub struct EtcdStatus {
    pub revision: u64,
    pub size: u64,
    pub in_use: u64,
    /// Whether etcd's space alarm is raised.
    pub is_full: bool,
}

/// The gateway writes 64-bit numbers as strings, and leaves out zeros.
pub fn number(value: &Value) -> u64 {
    value
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

impl EtcdClient {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Asks for etcd's status. Unlike asking for the alarms, this does not go through the log, so it costs no disk
    /// write.
    pub async fn status(&self) -> anyhow::Result<EtcdStatus> {
        let status = self.call("maintenance/status", json!({})).await?;
        let mut errors = status["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        Ok(EtcdStatus {
            revision: number(&status["header"]["revision"]),
            size: number(&status["dbSize"]),
            in_use: number(&status["dbSizeInUse"]),
            is_full: errors.any(|error| error.contains("NOSPACE")),
        })
    }

    /// Rewrites the database beside itself. It reads every page, so it also proves that they are sound.
    pub async fn defragment(&self) -> anyhow::Result<()> {
        self.call("maintenance/defragment", json!({})).await?;
        Ok(())
    }

    /// Sends a write that changes nothing through the log.
    pub async fn try_write(&self) -> anyhow::Result<()> {
        self.call(
            "kv/deleterange",
            json!({"key": BASE64_STANDARD.encode("/trueup/nothing")}),
        )
        .await?;
        Ok(())
    }

    /// The rest of the key that was written last among those that start with `prefix`, which is ASCII.
    pub async fn last_written(&self, prefix: &str) -> anyhow::Result<Option<String>> {
        let range = json!({
            "key": BASE64_STANDARD.encode(prefix),
            "range_end": BASE64_STANDARD.encode([prefix.as_bytes(), &[0xff]].concat()),
            "keys_only": true,
            "sort_target": "MOD",
            "sort_order": "DESCEND",
        });
        let answer = self.call("kv/range", range).await?;
        let Some(key) = answer["kvs"][0]["key"].as_str() else {
            return Ok(None);
        };
        let key = String::from_utf8(BASE64_STANDARD.decode(key)?)?;
        Ok(key.strip_prefix(prefix).map(Into::into))
    }

    /// Copies the database as it is at one moment, with the checksum that etcd appends.
    pub async fn snapshot(&self, to: &Path) -> anyhow::Result<()> {
        let client = self.clone();
        let to = to.to_owned();
        // Decoding, hashing and writing take seconds, which the daemon's one runtime thread cannot spare.
        blocking(move || {
            let mut file = create_private_file(&to)?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(client.stream_snapshot(&mut file))
        })
        .await
    }

    async fn stream_snapshot(&self, to: &mut File) -> anyhow::Result<()> {
        // Each block is hashed once the next has shown that it was not the checksum.
        let mut hasher = Sha256::new();
        let mut last = Vec::new();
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

    /// Hands `each` every message of the answer.
    async fn stream(
        &self,
        method: &str,
        body: Value,
        each: impl FnMut(Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        tokio::time::timeout(DEADLINE, self.exchange(method, body, each))
            .await
            .context("etcd did not answer")?
    }

    async fn exchange(
        &self,
        method: &str,
        body: Value,
        mut each: impl FnMut(Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let path = SocketPath::new(&self.folder, CLIENT_SOCKET)?;
        let socket = UnixStream::connect(&path).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let request = Request::post(format!("/v3/{method}"))
            .header(HOST, "localhost")
            .body(Full::new(Bytes::from(body.to_string())))?;
        let response = sender.send_request(request).await?;
        let status = response.status();
        let chunks = response.into_body().into_data_stream();
        let mut lines = StreamReader::new(chunks.map_err(io::Error::other)).lines();
        while let Some(line) = lines.next_line().await? {
            let message = parse_message(&line)?;
            ensure!(status.is_success(), "etcd answered: {line:.200}");
            each(message)?;
        }
        ensure!(status.is_success(), "etcd answered: {status}");
        Ok(())
    }
}

/// The gateway sends a JSON message a line. A stream can end in an error after it began with HTTP 200.
fn parse_message(line: &str) -> anyhow::Result<Value> {
    let message: Value =
        serde_json::from_str(line).with_context(|| format!("etcd answered: {line:.200}"))?;
    if message.get("code").is_some() || message.get("error").is_some() {
        let of_call = message["message"].as_str();
        let of_stream = message["error"]["message"].as_str();
        bail!("{}", of_call.or(of_stream).unwrap_or(line));
    }
    Ok(message)
}
