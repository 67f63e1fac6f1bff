//! Objects, their identity and their checksums. Nothing here does I/O.

mod annotations;
mod checksum;
mod diagnostic;
mod dns;
mod exported;
pub mod hook_stamp;
mod id;
pub mod keys;
mod layer;
mod manifest;
mod mask;
mod revision;
mod scope;
mod stack;
mod stack_name;
pub mod suggest;
pub mod text;

pub use annotations::{Annotations, Mode};
pub use checksum::Checksum;
pub use diagnostic::{Diagnostic, Origin};
pub use dns::{is_dns_label, is_dns_subdomain};
pub use id::{GroupKind, ObjectId, ObjectRef};
pub use layer::{Layer, LayerState, Layers};
pub use manifest::{Flaw, Object};
pub use mask::{MASK, mask};
pub use revision::{Revision, RevisionHead};
pub use scope::Scopes;
pub use stack::{Content, HandEdits, PrunePolicy, Reading, SourceUpdate, StackSettings};
pub use stack_name::StackName;
