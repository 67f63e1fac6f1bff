//! What the planner asks for, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use super::hashes::{AppliedHash, UidHash};
use super::live::Live;
use super::resource::Resource;
use super::rollout::denial::Denial;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object, ObjectId};
use crate::stack::{Chart, StackName};
use crate::timing::doubling;

/// One request to the apiserver.
#[derive(Clone, Debug)]
pub struct Action {
    pub id: ObjectId,
    pub stack: StackName,
    pub resource: Arc<Resource>,
    pub work: Work,
}

#[derive(Clone, Debug)]
pub enum Work {
    Write(Write),
    Delete { uid: Box<str> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// New content.
    Apply,
    /// Content that was applied before.
    Repair,
    /// A dry run, and a write only if its result differs from the live object.
    Verify,
    /// A dry run for the revision with this digest.
    DryRun(Checksum),
}

#[derive(Clone, Debug)]
pub struct Write {
    pub purpose: Purpose,
    pub object: Arc<Object>,
    /// The value of the `trueup/checksum` annotation.
    pub checksum: Checksum,
    /// The checksum of the ConfigMaps and Secrets that a `restart-on-change` workload uses.
    pub config: Option<Checksum>,
    /// Replaces the stamp that a Helm hook was rendered with.
    pub hook_stamp: Option<Box<Checksum>>,
    /// The release that it is an ordinary object of.
    pub chart: Option<Box<Chart>>,
    /// Its release was taken over from Helm, so what Helm 3 let pass is left out and not refused.
    pub is_lenient: bool,
    /// The version that the index holds; without one, nothing is forced until we know whose it is.
    pub known_version: Option<u64>,
    pub last_written: Option<LastWritten>,
    pub adopted: bool,
    pub adoption: Adoption,
    pub may_recreate: bool,
    /// It is annotated never to be deleted.
    pub is_kept: bool,
    /// JSON pointers that keep their live value.
    pub ceded: Vec<String>,
    pub ca_injected: bool,
    /// Our last apply set the ServiceAccount of its pods.
    pub owns_account: bool,
    pub revert_hand_edits: bool,
    /// The manager that caused the drift being repaired.
    pub drifter: Option<Arc<str>>,
}

/// The object that we last wrote under an identity.
#[derive(Clone, Copy, Debug)]
pub struct LastWritten {
    pub uid: UidHash,
    pub adopted: bool,
}

/// What to do if someone else's object has the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Now,
    /// The stack's folder is still changing, and the object may yet get another namespace.
    Later,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Created,
    Adopted,
    Changed,
    Unchanged,
}

#[derive(Debug)]
pub enum Outcome {
    Written(Written, Box<Live>),
    /// The dry run found nothing wrong.
    Valid,
    /// For a write: the old object was deleted, to be created again.
    Deleted,
    /// There was nothing to delete, or another object has taken the name.
    Gone,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    /// Free of secret values.
    pub message: String,
    pub remedy: Option<String>,
    /// Set if it is refused only because of other objects.
    pub denial: Option<Box<Denial>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The manifest must change.
    Invalid,
    /// It may pass, as a dead webhook or a missing namespace does.
    Obstacle,
    /// The object changed under us; try again at once.
    Raced,
    Outage,
    Throttled(Duration),
    /// Another trueup owns it.
    Foreign,
    /// It is live without our label and is to be left alone.
    Left,
    /// It would have to be adopted, under [`Adoption::Later`].
    TooEarly,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            remedy: None,
            denial: None,
        }
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: Some(remedy.into()),
            ..self
        }
    }

    pub(super) fn retry_delay(&self, attempt: u32) -> Duration {
        if self.denial.is_none() || self.kind != FailureKind::Invalid {
            return self.kind.retry_delay(attempt);
        }
        // Its permission may have just been written, and admission reads from a cache.
        doubling(
            Duration::from_millis(250),
            Duration::from_secs(600),
            attempt,
        )
    }

    pub fn diagnostic(&self, id: &ObjectId, object: &Object) -> Diagnostic {
        let diagnostic = Diagnostic::new(&self.message).at(&object.origin);
        Diagnostic {
            object: Some(id.to_string()),
            remedy: self.remedy.clone(),
            ..diagnostic
        }
    }
}

impl FailureKind {
    pub(super) fn retry_delay(self, attempt: u32) -> Duration {
        let seconds = Duration::from_secs;
        match self {
            Self::Raced => doubling(Duration::from_millis(5), seconds(30), attempt),
            Self::Obstacle | Self::Outage => {
                doubling(Duration::from_millis(100), seconds(30), attempt)
            }
            Self::Throttled(retry_after) => retry_after,
            Self::Invalid | Self::Foreign => doubling(seconds(10), seconds(600), attempt),
            Self::Left => seconds(3600),
            // It waits for its folder to be quiet, and no longer.
            Self::TooEarly => Duration::ZERO,
        }
    }
}

impl Write {
    pub(super) fn applied_hash(&self, stack: &StackName) -> AppliedHash {
        AppliedHash::of(&self.checksum, stack, &self.object.origin.source)
    }
}
