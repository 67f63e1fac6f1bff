//! Damage inside a stored value. bbolt has no checksums on its pages, so etcd serves such a value, and
//! only the apiserver notices: it can list nothing of that kind, and for some kinds it cannot start.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::candidate::CandidateDir;
use super::client::{CLIENT_URL, EtcdClient, number};
use super::source::DataSource;
use crate::control_plane::plane::Plane;
use crate::diagnostic::Diagnostic;
use crate::programs::FoundProgram;
use crate::status::Notice;

/// The shortest run of zeros that counts. It is shorter than a sector, since a lost one may lie only partly in the
/// value.
const SUSPICIOUS_ZEROS: usize = 32;
/// The time after which the complaints count as over. It is longer than the apiserver waits between two tries of a
/// list, or two starts.
const QUIET: Duration = Duration::from_secs(90);
/// The time for lists that began before a value was put back.
const SETTLING: Duration = Duration::from_secs(10);
const KEYS_NAMED: usize = 5;

/// The type that a line of the apiserver's says it cannot decode from storage.
pub fn undecodable_type(line: &str) -> Option<&str> {
    // The last is how secretbox says that a Secret fails its authentication.
    const SIGNS: [&str; 4] = [
        "proto: ",
        "x00'",
        "corrupt object",
        "output array was not large enough",
    ];
    let (_, rest) = line.split_once("failed to list ")?;
    let (name, cause) = rest.split_once(": ")?;
    SIGNS
        .iter()
        .any(|sign| cause.contains(sign))
        .then(|| name.trim_start_matches('*'))
}

/// Looks after values that cannot be decoded. Each time that the apiserver complains, it puts back what it can and
/// names the rest.
pub async fn watch(plane: &Plane, client: &EtcdClient, etcd: &FoundProgram) -> Infallible {
    let mut complaints = plane.watch_undecodable();
    loop {
        let complaint = complaints.borrow_and_update().clone();
        let Some(type_name) = complaint else {
            plane.board.notice("etcd-undecodable", None);
            // The sender lives in `plane`, so this cannot fail.
            let _ = complaints.changed().await;
            continue;
        };
        let mut suspects = zeroed_entries(client).await.unwrap_or_else(|error| {
            tracing::warn!("cannot search etcd for damaged values: {error:#}");
            Vec::new()
        });
        let put_back = put_back(plane, client, etcd, &mut suspects).await;
        if put_back.is_empty() {
            plane.board.notice(
                "etcd-undecodable",
                Some(Notice::blocking(way_out(plane, &type_name, &suspects))),
            );
            // The notice stands until the apiserver has stopped complaining.
            while timeout(QUIET, complaints.changed()).await.is_ok() {}
        } else {
            let message = format!(
                "etcd held damaged values; nothing was lost: {}",
                put_back.join("; ")
            );
            plane.board.notice(
                "etcd-values",
                Some(Notice::warning(Diagnostic::new(message))),
            );
            sleep(SETTLING).await;
        }
        plane.clear_undecodable();
    }
}

struct KeyValue {
    key: Vec<u8>,
    mod_revision: u64,
    value: Vec<u8>,
}

impl KeyValue {
    fn name(&self) -> String {
        String::from_utf8_lossy(&self.key).into_owned()
    }

    fn has_zeros(&self) -> bool {
        self.value
            .split(|byte| *byte != 0)
            .any(|zeros| zeros.len() >= SUSPICIOUS_ZEROS)
    }

    /// The same write, and equal but for bytes that have turned to zero.
    fn is_zeroed_copy_of(&self, whole: &Self) -> bool {
        self.mod_revision == whole.mod_revision
            && self.value.len() == whole.value.len()
            && self.value != whole.value
            && self
                .value
                .iter()
                .zip(&whole.value)
                .all(|(ours, theirs)| ours == theirs || *ours == 0)
    }
}

async fn range(client: &EtcdClient, request: Value) -> anyhow::Result<Vec<KeyValue>> {
    let answer = client.call("kv/range", request).await?;
    let bytes = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap_or_default());
    let mut entries = Vec::new();
    for found in answer["kvs"].as_array().into_iter().flatten() {
        let mod_revision = number(&found["mod_revision"]);
        entries.push(KeyValue {
            key: bytes(&found["key"])?,
            mod_revision,
            value: bytes(&found["value"])?,
        });
    }
    Ok(entries)
}

async fn zeroed_entries(client: &EtcdClient) -> anyhow::Result<Vec<KeyValue>> {
    // To etcd, a range that ends at one zero byte has no end.
    let no_end = BASE64_STANDARD.encode([0]);
    let mut found = Vec::new();
    let mut from = vec![0];
    loop {
        let request =
            json!({"key": BASE64_STANDARD.encode(&from), "range_end": no_end, "limit": 50});
        let page = range(client, request).await?;
        let Some(last) = page.last() else {
            return Ok(found);
        };
        from = [&last.key[..], &[0]].concat();
        found.extend(page.into_iter().filter(KeyValue::has_zeros));
    }
}

/// Takes those that it fixes out of `suspects`, and says what it did.
async fn put_back(
    plane: &Plane,
    client: &EtcdClient,
    etcd: &FoundProgram,
    suspects: &mut Vec<KeyValue>,
) -> Vec<String> {
    let mut done = Vec::new();
    for source in [
        DataSource::Snapshot,
        DataSource::PreviousSnapshot,
        DataSource::Log,
    ] {
        if suspects.is_empty() {
            break;
        }
        match put_back_from(source, plane, client, etcd, suspects).await {
            Ok(names) => {
                suspects.retain(|suspect| !names.contains(&suspect.name()));
                for name in names {
                    done.push(format!("{name} was put back from {source}"));
                }
            }
            Err(error) => tracing::warn!("cannot compare etcd's values with {source}: {error:#}"),
        }
    }
    CandidateDir::clear(&plane.layout).await;
    done
}

async fn put_back_from(
    source: DataSource,
    plane: &Plane,
    client: &EtcdClient,
    etcd: &FoundProgram,
    suspects: &[KeyValue],
) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    if !source.looks_whole(&plane.layout).await? {
        return Ok(names);
    }
    let config = plane.config();
    let copy = source
        .candidate(&config, &plane.layout, etcd)
        .await?
        .start(&config, etcd)
        .await?;
    for suspect in suspects {
        let key = BASE64_STANDARD.encode(&suspect.key);
        let stored = range(&copy.client, json!({"key": key})).await?;
        let Some(whole) = stored.iter().find(|whole| suspect.is_zeroed_copy_of(whole)) else {
            continue;
        };
        let unchanged = json!({"key": key, "target": "MOD", "mod_revision": suspect.mod_revision});
        let put = json!({"key": key, "value": BASE64_STANDARD.encode(&whole.value), "ignore_lease": true});
        let answer = client
            .call(
                "kv/txn",
                json!({"compare": [unchanged], "success": [{"request_put": put}]}),
            )
            .await?;
        if answer["succeeded"] == true {
            names.push(suspect.name());
        }
    }
    copy.child.stop().await;
    Ok(names)
}

fn way_out(plane: &Plane, type_name: &str, suspects: &[KeyValue]) -> Diagnostic {
    let problem = format!("etcd holds a damaged {type_name}, which kube-apiserver cannot decode");
    let restore = "stop trueup and run `trueup restore`";
    if suspects.is_empty() {
        return Diagnostic::new(problem).with_remedy(restore);
    }
    let names: Vec<_> = suspects
        .iter()
        .take(KEYS_NAMED)
        .map(KeyValue::name)
        .collect();
    Diagnostic::new(format!("{problem}; there are zeroed bytes in {}", names.join(", "))).with_remedy(format!(
        "to drop that object, run `etcdctl --endpoints {CLIENT_URL} del KEY` in {}; it comes back if Kubernetes \
         or a manifest declares it. Or {restore}",
        plane.layout.run().display()
    ))
}
