//! The status document and its parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::backup::BackupStatus;
use super::images::ImageFetch;
use super::machine::MachineStatus;
use super::timestamp::Timestamp;
use super::upgrade::UpgradeStatus;
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::stack::{SourceRevision, StackName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub version: String,
    pub node: String,
    /// The config's `name`.
    pub name: String,
    pub time: Timestamp,
    pub converged: bool,
    pub healthy: bool,
    /// What is in force works, though a newer revision may wait or have been refused.
    pub running: bool,
    /// The worst of all that is wrong.
    pub problem: Option<Cause>,
    /// The config's `report.labels`.
    pub labels: BTreeMap<String, String>,
    /// The public halves of the keys in `sops.ageKeyFile`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub age_recipients: Vec<String>,
    /// Of trueup and each program in use.
    pub versions: BTreeMap<String, String>,
    pub machine: MachineStatus,
    /// The checksum of the desired objects.
    pub checksum: Checksum,
    /// The checksum of the files, so it is equal on nodes with equal files whatever their variables and random values.
    pub inputs: Checksum,
    pub sources: Vec<SourceStatus>,
    pub objects: usize,
    pub apiserver: Apiserver,
    /// This daemon's role, only under leader election.
    pub role: Option<Role>,
    /// A pause of all stacks.
    pub paused: Option<Pause>,
    pub stacks: Vec<StackStatus>,
    pub held: Vec<Held>,
    /// Deletions that wait out `prune.delay`, or a finalizer.
    pub pending: Vec<PendingDeletion>,
    pub hand_edits: Vec<HandEdit>,
    /// Errors and warnings that belong to no stack.
    pub notices: Vec<Notice>,
    /// The latest changes of each action, oldest first.
    pub recent: Vec<Change>,
    /// Changes since the daemon started.
    pub totals: BTreeMap<ChangeKind, u64>,
    pub services: Vec<ServiceStatus>,
    /// The checksums of the embedded apiserver's audit and admission documents.
    pub checksums: BTreeMap<String, Checksum>,
    /// Only with `backup.repository`.
    pub backup: Option<BackupStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
}

/// One piece of trouble, whatever it concerns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub kind: CauseKind,
    pub stack: Option<String>,
    /// The object, or else the file.
    pub object: Option<String>,
    pub message: String,
    pub remedy: Option<String>,
}

/// Worst first, and a cause before what follows from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CauseKind {
    Service,
    Down,
    Blocked,
    Failed,
    Rollback,
    Starting,
    Unhealthy,
    Waiting,
    Source,
    Paused,
    /// It only waits its turn behind another cause.
    Queued,
    Held,
    #[default]
    #[serde(other)]
    Warning,
}

/// What a crashed container wrote last, with known secrets masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastLines {
    /// Its workload.
    pub object: String,
    pub pod: String,
    pub container: String,
    pub lines: Vec<String>,
}

/// A source, or a directory with a `_revision`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceStatus {
    pub name: String,
    /// The full commit or digest, or a bundle's serial. Absent until the first fetch.
    pub revision: Option<String>,
    /// The revision that the cluster has. It is an earlier one while `revision` waits, fails or is rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_force: Option<String>,
    /// When `revision` arrived.
    pub fetched_at: Option<Timestamp>,
    /// Whether the revision's signature was checked.
    pub verified: bool,
    /// Why the last fetch failed or was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl From<&SourceRevision> for SourceStatus {
    fn from(source: &SourceRevision) -> Self {
        Self {
            name: source.name.clone(),
            revision: source.revision.clone(),
            in_force: None,
            fetched_at: source.fetched_at.map(Timestamp),
            verified: source.verified,
            error: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Apiserver {
    pub reachable: bool,
    /// Why it is not.
    pub message: Option<String>,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Leader,
    Standby,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pause {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StackState {
    /// Applied and healthy.
    Ready,
    /// Being applied, or applied and not yet healthy.
    #[default]
    Progressing,
    /// Held up by something that may clear by itself, such as a missing CRD.
    Waiting,
    /// A person has to act.
    Failed,
    Paused,
    RolledBack,
}

impl StackState {
    pub const ALL: [Self; 6] = [
        Self::Ready,
        Self::Progressing,
        Self::Waiting,
        Self::Failed,
        Self::Paused,
        Self::RolledBack,
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StackStatus {
    pub name: StackName,
    pub state: StackState,
    pub since: Timestamp,
    /// The enforced revision works.
    pub running: bool,
    /// A newer one waits for a maintenance window.
    pub awaits_window: bool,
    /// The one being enforced; 0 before the first.
    pub revision: u32,
    pub objects: usize,
    pub applied: usize,
    /// How many objects report health, and how many of those are ready.
    pub with_health: usize,
    pub ready: usize,
    /// A few words, such as "enforcing revision 4", or why it was rolled back.
    pub note: Option<String>,
    pub paused: Option<Pause>,
    /// What its pause holds back.
    pub pending_changes: Option<PendingChanges>,
    /// During a rollback, this is the revision of the files, to which a second rollback ends the first.
    pub rolled_back_from: Option<u32>,
    /// The images that are being fetched for a new revision.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageFetch>,
    /// What keeps the stack from converging. The first 20 of each list are given.
    pub errors: Vec<Problem>,
    pub unhealthy: Vec<Problem>,
    pub warnings: Vec<Diagnostic>,
    /// Of the crash that it was rolled back for, or else of one that keeps it unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_lines: Option<LastLines>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Problem {
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    /// Whether it may pass by itself.
    pub waiting: bool,
    pub since: Timestamp,
    pub next_try: Option<Timestamp>,
    /// The stack that this waits for, if nothing is wrong here: behind another stack, or an earlier part of its own.
    pub waits_for: Option<StackName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PendingChanges {
    pub count: usize,
    /// The first 20.
    pub objects: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Held {
    pub object: String,
    pub stack: StackName,
    pub reason: String,
    pub remedy: String,
    /// The token that releases this deletion and those held with it; absent where no token can.
    pub token: Option<String>,
    pub since: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PendingDeletion {
    pub object: String,
    pub stack: StackName,
    pub due: Timestamp,
    /// Why it is still there after that time.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HandEdit {
    pub object: String,
    pub stack: StackName,
    pub manager: String,
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notice {
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    /// The node does not count as converged while this stands.
    pub blocking: bool,
    /// It counts as neither healthy nor running while this stands.
    pub outage: bool,
    pub since: Timestamp,
}

impl Notice {
    pub fn blocking(diagnostic: Diagnostic) -> Self {
        Self {
            diagnostic,
            blocking: true,
            outage: false,
            since: Timestamp::now(),
        }
    }

    pub fn outage(diagnostic: Diagnostic) -> Self {
        Self {
            outage: true,
            ..Self::warning(diagnostic)
        }
    }

    pub fn warning(diagnostic: Diagnostic) -> Self {
        Self {
            blocking: false,
            ..Self::blocking(diagnostic)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Created,
    Updated,
    Adopted,
    Repaired,
    Recreated,
    Pruned,
    RolledBack,
}

impl ChangeKind {
    pub const ALL: [Self; 7] = [
        Self::Created,
        Self::Updated,
        Self::Adopted,
        Self::Repaired,
        Self::Recreated,
        Self::Pruned,
        Self::RolledBack,
    ];
}

/// Something that we did to the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub time: Timestamp,
    pub action: ChangeKind,
    pub stack: StackName,
    /// The object, which a rollback lacks.
    pub object: Option<String>,
    /// The field manager that caused the drift of a repair, where the cluster shows one.
    pub by: Option<String>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServiceState {
    /// It waits for the services that it needs, or for an attached apiserver.
    #[default]
    Waiting,
    Starting,
    Ready,
    Restarting,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceStatus {
    pub name: String,
    pub state: ServiceState,
    pub restarts: u32,
    /// Why it last failed, until it is ready again.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ObjectState {
    Applied,
    Applying,
    /// It waits for its stack's gates, or for something that it needs, such as its Namespace.
    #[default]
    Waiting,
    Failed,
    /// An annotation says to leave it alone.
    Ignored,
    Paused,
    /// It is in the cluster, and no stack declares it any more.
    Unwanted,
}

/// The answer to `status KIND/NAME`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectStatus {
    pub object: String,
    pub stack: StackName,
    pub file: String,
    pub line: Option<u32>,
    pub converged: bool,
    pub healthy: bool,
    /// It is there and works, though an edit may wait.
    pub running: bool,
    pub state: ObjectState,
    /// The object's health, unless its kind reports none.
    pub health: Option<String>,
    pub problem: Option<Problem>,
    pub last_change: Option<Timestamp>,
    pub last_drift: Option<Drift>,
    pub hand_edits: Vec<HandEdit>,
    pub held: Option<Held>,
    /// Who may connect to its pods. Only for a workload that has some on our own node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reachable_from: Option<Vec<String>>,
    /// The edition of the live object, to compare with what the node enforces.
    #[serde(skip)]
    pub edition: Option<Edition>,
}

/// A pair that tells an object from an earlier one of its name, and from itself before an edit of its spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub uid: String,
    pub generation: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Drift {
    pub time: Timestamp,
    pub what: String,
    pub by: Option<String>,
}

/// One line of `history`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RevisionStatus {
    pub revision: u32,
    pub time: Timestamp,
    pub objects: usize,
    /// Whether it was seen healthy at some time.
    pub healthy: bool,
    /// The stack was rolled back from it.
    pub rejected: bool,
    pub enforced: bool,
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// The checksum of the files, as the status had it when it was read.
    pub inputs: Option<Checksum>,
    pub sources: Vec<SourceStatus>,
}

/// What changes often enough to be pushed, for systemd's status line and progress bars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The first pass was tried, or the apiserver was found unreachable.
    pub tried: bool,
    pub reachable: bool,
    /// This daemon's role, only under leader election, once that is decided.
    pub role: Option<Role>,
    pub converged: bool,
    pub healthy: bool,
    pub running: bool,
    pub objects: usize,
    pub applied: usize,
    pub failed_stacks: usize,
    pub held: usize,
    /// How often the files, or a source's revision, have changed.
    pub edits: u64,
    /// How often the status has changed in more than its times.
    pub status_changes: u64,
}

/// A state or an action as the JSON spells it, so that text and metrics use the same word.
pub fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|value| Some(value.as_str()?.to_owned()))
        .unwrap_or_default()
}
