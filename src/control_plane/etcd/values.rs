//! Damage inside a stored value. bbolt has no checksums on its pages, so etcd serves such a value, and
//! only the apiserver notices: it can list nothing of that kind, and for some kinds it cannot start.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::candidate::Candidate;
use super::client::number;
use super::source::Source;
use super::{CLIENT_URL, Client};
use crate::control_plane::Plane;
use crate::object::Diagnostic;
use crate::programs::Found;
use crate::status::Notice;

/// Shorter than a sector, since a lost one may lie only partly in the value.
const SUSPICIOUS_ZEROS: usize = 32;
/// Longer than the apiserver waits between two tries of a list, or two starts.
const QUIET: Duration = Duration::from_secs(90);
/// For lists that began before a value was put back.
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

/// Never ends. Each time that the apiserver complains, it puts back what it can and names the rest.
pub async fn watch(plane: &Plane, client: &Client, etcd: &Found) -> &'static str {
    let mut complaints = plane.undecodable.subscribe();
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
        plane.undecodable.send_replace(None);
    }
}

struct Entry {
    key: Vec<u8>,
    mod_revision: u64,
    value: Vec<u8>,
}

impl Entry {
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

async fn range(client: &Client, request: Value) -> anyhow::Result<Vec<Entry>> {
    let answer = client.call("kv/range", request).await?;
    let bytes = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap_or_default());
    let mut entries = Vec::new();
    for found in answer["kvs"].as_array().into_iter().flatten() {
        let mod_revision = number(&found["mod_revision"]);
        entries.push(Entry {
            key: bytes(&found["key"])?,
            mod_revision,
            value: bytes(&found["value"])?,
        });
    }
    Ok(entries)
}

async fn zeroed_entries(client: &Client) -> anyhow::Result<Vec<Entry>> {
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
        found.extend(page.into_iter().filter(Entry::has_zeros));
    }
}

/// Takes those that it mends out of `suspects`, and says what it did.
async fn put_back(
    plane: &Plane,
    client: &Client,
    etcd: &Found,
    suspects: &mut Vec<Entry>,
) -> Vec<String> {
    let mut done = Vec::new();
    for source in [Source::Snapshot, Source::PreviousSnapshot, Source::Log] {
        if suspects.is_empty() {
            break;
        }
        match put_back_from(source, plane, client, etcd, suspects).await {
            Ok(names) => {
                suspects.retain(|suspect| !names.contains(&suspect.name()));
                done.extend(
                    names
                        .iter()
                        .map(|name| format!("{name} was put back from {source}")),
                );
            }
            Err(error) => tracing::warn!("cannot compare etcd's values with {source}: {error:#}"),
        }
    }
    Candidate::clear(&plane.layout).await;
    done
}

async fn put_back_from(
    source: Source,
    plane: &Plane,
    client: &Client,
    etcd: &Found,
    suspects: &[Entry],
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

fn way_out(plane: &Plane, type_name: &str, suspects: &[Entry]) -> Diagnostic {
    let problem = format!("etcd holds a damaged {type_name}, which kube-apiserver cannot decode");
    let restore = "stop trueup and run `trueup restore`";
    if suspects.is_empty() {
        return Diagnostic::new(problem).with_remedy(restore);
    }
    let names: Vec<_> = suspects.iter().take(KEYS_NAMED).map(Entry::name).collect();
    Diagnostic::new(format!("{problem}; there are zeroed bytes in {}", names.join(", "))).with_remedy(format!(
        "to drop that object, run `etcdctl --endpoints {CLIENT_URL} del KEY` in {}; it comes back if Kubernetes \
         or a manifest declares it. Or {restore}",
        plane.layout.run().display()
    ))
}
