//! The 64-bit hashes that the index keeps in place of content. All are stored, so none may change.

use serde::{Deserialize, Serialize};

use crate::object::{Checksum, ObjectId};

/// A hash of the three annotations that say what was applied and from where: checksum, stack and source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AppliedHash(pub(super) u64);

/// A hash of a `metadata.uid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UidHash(pub(super) u64);

/// Changes when someone replaces the object, or changes or removes a field of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(super) u64);

/// A hash of an object's group, kind, namespace and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObjectKey(pub(super) u64);

impl AppliedHash {
    pub fn of(checksum: &Checksum, stack: &str, source: &str) -> Self {
        Self(Checksum::of_parts([&checksum.0, stack.as_bytes(), source.as_bytes()]).short())
    }
}

impl UidHash {
    pub fn of(uid: &str) -> Self {
        Self(Checksum::of(uid).short())
    }
}

impl ObjectKey {
    pub fn of(id: &ObjectId) -> Self {
        let (group, kind) = id.kind().pair();
        Self(
            Checksum::of_parts([group, kind, id.namespace().unwrap_or_default(), id.name()])
                .short(),
        )
    }
}
