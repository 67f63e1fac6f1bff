//! Reads what a crashed container wrote last, and masks the secrets in it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::client::{ApiError, Call, Connection, encode};
use crate::object::{MASK, ObjectId, PrivateValues};
use crate::plan::{LogQuery, LogTail, used_by_pod};

const MOST_LINES: usize = 20;
const LONGEST_LINE: usize = 300;
const MOST_BYTES: usize = 256 << 10;
/// A Secret may hold a URL or a whole file, of which a program repeats one word. Shorter words are too common.
const SHORTEST_PART: usize = 6;

#[derive(Deserialize)]
struct Secrets {
    items: Vec<Secret>,
}

#[derive(Deserialize)]
struct Secret {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

/// Fails rather than give lines that were not held against the Secrets of the pod's namespace.
pub async fn read_last_lines(
    connection: &Connection,
    query: LogQuery,
) -> Result<LogTail, ApiError> {
    let id: &ObjectId = &query.pod;
    let namespace = format!(
        "/api/v1/namespaces/{}",
        encode(id.namespace().unwrap_or_default())
    );
    let path = format!("{namespace}/pods/{}", encode(id.name()));
    let pod: Value = connection.json(Call::get(&path)).await?;
    let log = format!(
        "{path}/log?container={}&previous={}&tailLines={MOST_LINES}&limitBytes={MOST_BYTES}",
        encode(&query.container),
        runs_again(&pod["status"], &query.container)
    );
    let log = connection.send(Call::get(log)).await?.into_body();
    // Helm's records are large, and no pod is given one.
    let secrets = format!("{namespace}/secrets?fieldSelector=type!%3Dhelm.sh/release.v1");
    let secrets: Secrets = connection.json(Call::get(secrets)).await?;
    let values = secrets.items.iter().flat_map(|secret| secret.data.values());
    Ok(LogTail {
        lines: masked_lines(&log, values),
        used: used_by_pod(id, &pod["spec"]),
        query,
    })
}

/// Until it does, the kubelet's present log is that of the crash.
fn runs_again(status: &Value, container: &str) -> bool {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|key| status[key].as_array());
    let mut containers = lists.into_iter().flatten().flatten();
    containers.any(|it| it["name"] == container && it["state"]["running"].is_object())
}

/// `secrets` are in base64.
fn masked_lines<'a>(log: &[u8], secrets: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut private = PrivateValues::default();
    for encoded in secrets {
        private.insert_base64(encoded);
        let value = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        let is_break = |c: char| c.is_whitespace() || "=:;,@/\"'<>".contains(c);
        for part in String::from_utf8_lossy(&value).split(is_break) {
            if part.len() >= SHORTEST_PART {
                private.insert(part);
            }
        }
    }
    let text = String::from_utf8_lossy(log);
    let mut lines: Vec<_> = text.lines().collect();
    // The limit may have cut a secret in two.
    if log.len() >= MOST_BYTES {
        lines.pop();
    }
    // The kubelet answers so, with success, once the container is gone.
    lines.retain(|line| {
        !line.trim().is_empty() && !line.starts_with("unable to retrieve container logs for")
    });
    let shown = |line: &str| {
        // A pod's token is in no Secret. It is a JWT, and each of those starts so.
        let words = line.split(' ').map(|word| match word.find("eyJ") {
            Some(start) => format!("{}{MASK}", &word[..start]),
            None => word.into(),
        });
        let line = private.masked(&words.collect::<Vec<_>>().join(" "));
        line.chars().take(LONGEST_LINE).collect()
    };
    lines.into_iter().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_whole_and_in_part() {
        let secrets = ["pin7", "mqtt://till:swordfish@db\n"].map(|it| BASE64_STANDARD.encode(it));
        let log = b"using pin7\r\n\nlogin with swordfish failed\nBearer eyJhbGc.e30.c2ln \xff\n";
        let expected = ["using ***", "login with *** failed", "Bearer *** \u{fffd}"];
        assert_eq!(masked_lines(log, secrets.iter()), expected);
    }
}
