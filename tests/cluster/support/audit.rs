//! One daemon's requests, as the apiserver saw them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::Value;

use super::{Api, eventually};

/// Logs reads too, of everyone but the control plane itself.
pub const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]
  - level: None
    userGroups: [system:serviceaccounts:kube-system]
  - level: Request
    verbs: [delete]
  - level: Metadata
";

#[derive(Clone)]
pub struct Audit {
    pub(super) log: PathBuf,
    pub(super) api: Api,
    /// A part of the user agent, with the quote that starts or ends it.
    pub(super) agent: String,
    pub(super) offset: u64,
    /// A request that arrived before this time may still be logged after `offset`.
    pub(super) since: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// get, list, watch, create, update, patch or delete.
    pub verb: String,
    /// The plural, such as `configmaps`; empty for discovery and health checks.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    pub dry_run: bool,
    pub user: String,
    /// When it arrived, in RFC 3339 with microseconds, which sorts as text.
    pub time: String,
    /// The options of a delete; otherwise null.
    pub options: Value,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !self.dry_run && !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    /// About the daemon's own Events, Lease or record, and not about a desired object.
    pub fn is_bookkeeping(&self) -> bool {
        let record = self.resource == "secrets"
            && self.namespace == "kube-system"
            && (self.name.is_empty() || self.name.starts_with("trueup-"));
        record || self.resource == "events" || self.resource == "leases"
    }
}

impl Audit {
    /// Leaves out all that has happened so far.
    pub fn starting_now(&self) -> Self {
        let offset = self.offset + self.text().rfind('\n').map_or(0, |end| end as u64 + 1);
        let since = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        Self {
            offset,
            since,
            ..self.clone()
        }
    }

    /// The requests of every `helm` instead.
    pub fn of_helm(&self) -> Self {
        Self {
            agent: "\"Helm/".into(),
            ..self.clone()
        }
    }

    /// Every request, a watch counting when it starts.
    pub fn requests(&self) -> Vec<Request> {
        let text = self.text();
        // A killed apiserver may leave half a line.
        let events = text
            .lines()
            .filter(|line| line.contains(&self.agent))
            .flat_map(serde_json::from_str::<Value>);
        let counts = |event: &Value| {
            let refused = event["responseStatus"]["code"] != 200;
            (event["stage"] == "ResponseStarted") == (event["verb"] == "watch" && !refused)
        };
        events
            .filter(counts)
            .map(|event| read(&event))
            .filter(|request| request.time >= self.since)
            .collect()
    }

    /// Attempts to change desired objects: no reads, dry runs or bookkeeping.
    pub fn writes(&self) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(|request| request.is_write() && !request.is_bookkeeping())
            .collect()
    }

    pub fn deletes(&self) -> Vec<Request> {
        self.writes()
            .into_iter()
            .filter(|request| request.verb == "delete")
            .collect()
    }

    /// The server logs a request after it has answered, so this waits for a later request to show.
    fn text(&self) -> String {
        let marker = format!("/version?marker={}", fastrand::u64(..));
        let answered = self.api.send("GET", &marker, &Value::Null).code == 200;
        let (mut file, mut bytes) = (File::open(&self.log).expect("an audit log"), Vec::new());
        file.seek(SeekFrom::Start(self.offset)).unwrap();
        eventually("the audit log catches up", || {
            file.read_to_end(&mut bytes).unwrap();
            let text = String::from_utf8_lossy(&bytes);
            (!answered || text.rfind(&marker).is_some()).then(|| text.into_owned())
        })
    }
}

fn read(event: &Value) -> Request {
    let text = |pointer| {
        event
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned()
    };
    let uri = text("/requestURI");
    Request {
        verb: text("/verb"),
        resource: text("/objectRef/resource"),
        namespace: text("/objectRef/namespace"),
        name: text("/objectRef/name"),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
        dry_run: uri.contains("dryRun="),
        user: text("/user/username"),
        time: text("/requestReceivedTimestamp"),
        options: event["requestObject"].clone(),
        uri,
    }
}
