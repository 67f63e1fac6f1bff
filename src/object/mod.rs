//! Objects, their identity and their checksums. Nothing here does I/O.

mod checksum;
mod exported;
mod fault;
pub mod hook_stamp;
mod id;
mod manifest;
mod marks;
mod mask;
mod revision;
mod scope;
mod stack;
pub mod text;

pub use checksum::Checksum;
pub use fault::{Fault, Origin};
pub use id::{GroupKind, ObjectId, ObjectRef};
pub use manifest::{Flaw, Object};
pub use marks::{Marks, Mode};
pub use mask::{MASK, mask};
pub use revision::{Revision, RevisionHead};
pub use scope::Scopes;
pub use stack::{
    Content, DirectoryState, HandEdits, PrunePolicy, Reading, SourceUpdate, StackName, StackSettings,
};
