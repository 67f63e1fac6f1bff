//! `metadata.uid`, which tells an object from an earlier one of the same name.

use std::ops::Deref;

use smallvec::SmallVec;

/// Has room for a UUID. One allocated for each reply would lie among freed manifests, and keep their pages in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uid(SmallVec<[u8; 36]>);

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl Deref for Uid {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}
