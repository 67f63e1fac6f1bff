//! What the index keeps of a live object: a few hashes, never its content.

use std::sync::Arc;

use super::Health;
use crate::object::{Checksum, Mode, ObjectId, StackName};
use crate::status::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct Live {
    pub uid: Box<str>,
    /// `resourceVersion`; 0 from a server whose versions are not numbers.
    pub version: u64,
    pub generation: i64,
    /// A hash of the fields in our `Apply` entry, if there is one.
    pub fields: Option<u64>,
    /// The start of its `trueup/checksum` mark.
    pub checksum: u64,
    /// See [`Live::stamp_of`].
    pub stamp: u64,
    pub stack: StackName,
    pub source: Arc<str>,
    pub adopted: bool,
    pub deleting: bool,
    pub mode: Mode,
    pub prune: Option<bool>,
    pub has_unknown_annotation: bool,
    pub wave: i32,
    /// A controller has written a `caBundle`.
    pub ca_injected: bool,
    pub health: Option<Health>,
    pub others: Box<[OtherManager]>,
    pub hand_editors: Box<[HandEditor]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherManager {
    pub name: Arc<str>,
    /// Of its whole entry.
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
    /// One hash of the three marks that say what was applied, and from where.
    pub fn stamp_of(checksum: &Checksum, stack: &str, source: &str) -> u64 {
        Checksum::of_parts([&checksum.0, stack.as_bytes(), source.as_bytes()]).short()
    }

    pub fn uid_hash(&self) -> u64 {
        Checksum::of(&*self.uid).short()
    }

    /// Changes when someone replaces the object, or changes or removes a field of ours.
    pub(super) fn fingerprint(&self) -> u64 {
        self.uid_hash() ^ self.fields.unwrap_or(0).rotate_left(1) ^ self.stamp.rotate_left(2)
    }

    /// Controllers copy our label to objects of their own, but not all our marks.
    pub(super) fn was_applied_by_us(&self) -> bool {
        self.fields.is_some() || !self.source.is_empty()
    }

    /// The manager whose entry is new or changed since `earlier`. Removing a field leaves no such trace.
    pub(super) fn writer_since(&self, earlier: Option<&Self>) -> Option<Arc<str>> {
        let is_old = |other| earlier.is_some_and(|earlier| earlier.others.contains(other));
        let writer = self
            .others
            .iter()
            .rfind(|other| !other.status_only && !is_old(other))?;
        Some(writer.name.clone())
    }
}

/// The reply to our last apply, against which drift is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Baseline {
    /// Of what we sent.
    pub(super) stamp: u64,
    pub(super) fingerprint: u64,
    pub(super) uid: u64,
    pub(super) generation: i64,
    pub(super) version: u64,
    pub(super) adopted: bool,
    /// When a write of ours last changed the object; 0 if unknown.
    pub(super) changed: Timestamp,
}

impl Baseline {
    pub const STORED_SIZE: usize = 64;

    pub(super) fn of(live: &Live, stamp: u64, changed: Timestamp) -> Self {
        let Live {
            generation,
            version,
            adopted,
            ..
        } = *live;
        Self {
            stamp,
            fingerprint: live.fingerprint(),
            uid: live.uid_hash(),
            generation,
            version,
            adopted,
            changed,
        }
    }

    pub(super) fn key(id: &ObjectId) -> u64 {
        let (group, kind) = id.kind().pair();
        Checksum::of_parts([group, kind, id.namespace().unwrap_or_default(), id.name()]).short()
    }

    pub(super) fn encode(&self, key: u64) -> impl Iterator<Item = u8> + use<> {
        let Self {
            stamp,
            fingerprint,
            uid,
            generation,
            version,
            adopted,
            changed,
        } = *self;
        let words = [
            key,
            stamp,
            fingerprint,
            uid,
            generation as u64,
            version,
            adopted.into(),
            changed.0,
        ];
        words.into_iter().flat_map(u64::to_le_bytes)
    }

    pub fn decode(bytes: &[u8; Self::STORED_SIZE]) -> (u64, Self) {
        let [
            key,
            stamp,
            fingerprint,
            uid,
            generation,
            version,
            adopted,
            changed,
        ] = std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
        let (generation, adopted, changed) = (generation as i64, adopted != 0, Timestamp(changed));
        (
            key,
            Self {
                stamp,
                fingerprint,
                uid,
                generation,
                version,
                adopted,
                changed,
            },
        )
    }
}
