//! What must outlive the state directory. A Secret in the cluster holds it, and the state directory a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hashes::ObjectKey;
use super::health::Health;
use super::prune::Losses;
use super::release::Releases;
use crate::object::{Checksum, GroupKind, Object, ObjectId};
use crate::stack::StackName;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The uid of `kube-system`, which tells one cluster from the next.
    pub cluster: String,
    /// Keys the checksums of Secrets, because more people can read an annotation than the Secret.
    pub key: Checksum,
    /// Every kind ever applied.
    pub kinds: BTreeSet<GroupKind>,
    pub runs: Runs,
    /// Objects that an earlier leader's files had and this one's lack.
    pub disputed: BTreeSet<ObjectKey>,
    /// Objects other than Secrets whose live content may come from decrypted text, which `diff` must not show.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub decrypted: BTreeSet<ObjectKey>,
    /// Stored beside the rest, in a format of its own.
    #[serde(skip)]
    pub removals: Removals,
    /// Stored beside the rest too, in a format of its own.
    #[serde(skip)]
    pub releases: Releases,
}

/// What keeps removals held over a restart.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Removals {
    pub(super) losses: Losses,
    /// The path of each stack's mask or replacement as last seen, until a lost one has been lifted.
    pub(super) covers: BTreeMap<StackName, Arc<str>>,
    /// Objects whose last declaration said `ignore`. They were not written, so the live ones do not say so.
    pub(super) ignored: BTreeSet<ObjectId>,
}

pub type Runs = BTreeMap<ObjectId, Run>;

/// A Job or hook that was started with this content, and so must not be started again.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub content: Checksum,
    pub failed: bool,
    /// It was about to be created, or still running, when this was noted. If it is gone, its outcome is unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    #[serde(default)]
    pub source: Arc<str>,
}

impl Record {
    pub(super) fn keyed(&self, checksum: &Checksum) -> Checksum {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.key.0);
        let mut keyed = Checksum::default();
        keyed
            .0
            .copy_from_slice(ring::hmac::sign(&key, &checksum.0).as_ref());
        keyed
    }

    pub fn was_decrypted(&self, id: &ObjectId) -> bool {
        self.decrypted.contains(&ObjectKey::of(id))
    }

    /// Nothing has run or been disputed in a cluster that we have not seen before.
    pub(super) fn move_to(&mut self, cluster: &str) {
        if self.cluster != cluster {
            self.cluster = cluster.into();
            self.runs.clear();
            self.releases = Releases::default();
            self.disputed.clear();
            self.removals.losses = Losses::default();
        }
    }

    /// Joins the cluster's copy. Its key wins, since the annotations there were made with it. So do its
    /// runs, unless ours is of the content that is `wanted` now. So do its releases, which were there before any
    /// hook was touched, and go back with the objects when etcd is restored.
    pub(super) fn merge(&mut self, theirs: &Self, wanted: impl Fn(&ObjectId) -> Option<Checksum>) {
        self.key = theirs.key;
        self.releases = theirs.releases.clone();
        self.kinds.extend(theirs.kinds.iter().cloned());
        self.disputed.extend(&theirs.disputed);
        self.decrypted.extend(&theirs.decrypted);
        self.removals.merge(&theirs.removals);
        for (id, run) in &theirs.runs {
            let is_news = |ours: &Run| match (ours.unfinished, run.unfinished) {
                // Of two notes of the same content, the one that saw the end is the later.
                (true, false) | (false, true) if ours.content == run.content => ours.unfinished,
                _ => Some(ours.content) != wanted(id),
            };
            if self.runs.get(id).is_none_or(is_news) {
                self.runs.insert(id.clone(), run.clone());
            }
        }
    }
}

impl Removals {
    pub fn is_empty(&self) -> bool {
        self.losses.is_empty() && self.covers.is_empty() && self.ignored.is_empty()
    }

    fn merge(&mut self, theirs: &Self) {
        self.losses.merge(&theirs.losses);
        self.ignored.extend(theirs.ignored.iter().cloned());
        for (stack, path) in &theirs.covers {
            self.covers
                .entry(stack.clone())
                .or_insert_with(|| path.clone());
        }
    }
}

impl Run {
    pub(super) fn unfinished(object: &Object) -> Self {
        Self {
            unfinished: true,
            ..Self::of(object, None)
        }
    }

    pub(super) fn of(object: &Object, health: Option<&Health>) -> Self {
        Self {
            content: object.checksum,
            failed: matches!(health, Some(Health::Failed(_))),
            unfinished: health.is_some_and(|health| !health.is_final()),
            source: object.origin.source.clone(),
        }
    }
}
