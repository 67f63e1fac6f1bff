//! What the index keeps of a live object: a few hashes, never its content.

use std::sync::Arc;

use crate::object::Mode;
use crate::plan::hashes::{AppliedHash, Fingerprint, UidHash};
use crate::plan::health::detail::Detail;
use crate::plan::health::rules::Health;
use crate::stack::StackName;

#[derive(Clone, Debug, Default)]
pub struct Live {
    pub uid: Box<str>,
    /// `resourceVersion`; 0 from a server whose versions are not numbers.
    pub version: u64,
    pub generation: i64,
    /// A hash of the fields in our `Apply` entry, if there is one.
    pub fields: Option<u64>,
    /// The start of its `trueup/checksum` annotation.
    pub checksum: u64,
    pub applied_hash: AppliedHash,
    pub stack: StackName,
    pub source: Arc<str>,
    pub adopted: bool,
    pub deleting: bool,
    pub mode: Mode,
    pub prune: Option<bool>,
    pub has_unknown_annotation: bool,
    pub wave: i32,
    /// It has `helm.sh/hook`.
    pub is_hook: bool,
    /// A controller has written a `caBundle`.
    pub ca_injected: bool,
    /// Our `Apply` entry has the ServiceAccount of its pods.
    pub owns_account: bool,
    /// For a CRD: our `Apply` entry has its `versions`. Whoever changes its schema takes that field over.
    pub has_our_schema: bool,
    /// It has an `ownerReference`.
    pub has_owner: bool,
    /// The autoscaler's controller has set its replicas.
    pub was_autoscaled: bool,
    pub health: Option<Health>,
    /// It is known from a reply, and its health is still to come from the watch.
    pub awaits_watch: bool,
    pub detail: Option<Box<Detail>>,
    pub others: Box<[OtherManager]>,
    pub hand_editors: Box<[HandEditor]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherManager {
    pub name: Arc<str>,
    /// A hash of its whole entry in `managedFields`.
    pub hash: u64,
    pub status_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HandEditor {
    pub name: Arc<str>,
    /// The first few that it added.
    pub fields: Vec<String>,
}

impl Live {
    pub fn uid_hash(&self) -> UidHash {
        UidHash::of(&self.uid)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let fields = self.fields.unwrap_or(0);
        Fingerprint(self.uid_hash().0 ^ fields.rotate_left(1) ^ self.applied_hash.0.rotate_left(2))
    }

    /// Controllers copy our label to objects of their own, but not all our annotations.
    pub fn was_applied_by_us(&self) -> bool {
        self.fields.is_some() || !self.source.is_empty()
    }

    /// The manager whose entry is new or changed since `earlier`. Removing a field leaves no such trace.
    pub fn writer_since(&self, earlier: Option<&Self>) -> Option<Arc<str>> {
        let is_old = |other| earlier.is_some_and(|earlier| earlier.others.contains(other));
        let writer = self
            .others
            .iter()
            .rfind(|other| !other.status_only && !is_old(other))?;
        Some(writer.name.clone())
    }
}
