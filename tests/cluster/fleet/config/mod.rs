//! A box that takes its config from `_config.yaml` in a signed source.

mod checking;
mod keys;
mod root;
mod trials;

use serde_json::{Value, json};

use crate::support::upstream::Publisher;
use crate::support::{Sandbox, eventually};

/// `seal RECIPIENT FILE` encrypts a file in place.
const SEAL: &str = r#"seal() { sops encrypt --age "$1" --in-place "$2"; }"#;

/// A source of the publisher's repository, as both the box's own file and `_config.yaml` have it.
fn fleet(publisher: &Publisher, branch: &str) -> Value {
    json!({
        "name": "fleet",
        "git": {"url": publisher.home.join("fleet.git"), "branch": branch},
        "verify": {"allowedSigners": publisher.home.join("key.signers")},
        "configures": true,
        "interval": "24h",
    })
}

/// A line of a script that writes the file.
fn write(file: &str, content: &Value) -> String {
    format!("echo '{content}' > {file}\n")
}

/// Fetches, and waits until the box has converged at this revision.
#[track_caller]
fn settles_at(node: &Sandbox, revision: &str) -> Value {
    node.run(&["sync", "--fetch"]);
    node.status_when("the box has converged at the revision", |status| {
        status["converged"] == true && status["sources"][0]["revision"] == revision
    })
}

/// Waits for a notice with these words, and gives the status.
#[track_caller]
fn notice(node: &Sandbox, words: &str) -> Value {
    eventually(&format!("a notice says: {words}"), || {
        Some(node.status()).filter(|status| status["notices"].to_string().contains(words))
    })
}

fn config_of(node: &Sandbox) -> Value {
    node.run(&["config", "-o", "json"]).succeeds().json()
}
