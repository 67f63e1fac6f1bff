//! Objects, their identity and their checksums. Nothing here does I/O.

mod annotations;
mod checksum;
mod diagnostic;
mod exported;
pub mod hook_stamp;
mod id;
mod manifest;
mod mask;
mod revision;
mod scope;
mod stack;
pub mod suggest;
pub mod text;

pub use annotations::{Annotations, Mode};
pub use checksum::Checksum;
pub use diagnostic::{Diagnostic, Origin};
pub use id::{GroupKind, ObjectId, ObjectRef};
pub use manifest::{Flaw, Object};
pub use mask::{MASK, mask};
pub use revision::{Revision, RevisionHead};
pub use scope::Scopes;
pub use stack::{
    Content, DirectoryState, HandEdits, PrunePolicy, Reading, SourceUpdate, StackName,
    StackSettings,
};
