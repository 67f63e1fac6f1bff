//! Objects, their identity and their checksums. Nothing here does I/O.
//!
//! - An **object** is one checked manifest, kept as canonical JSON. Its **checksum** covers that JSON, so comments,
//!   key order and formatting change nothing.
//! - Its **identity** is group, kind, namespace and name. Its **origin** is the file and line that declare it.
//! - A **stack** is a named set of objects that are applied together. A **revision** is one version of that set.
//! - A **release** is a chart's output as Helm numbers it. A **hook** is an object that is made before or after the rest.
//! - A **layer** is a place from which stacks come.
//! - A **diagnostic** is an error or a warning for a person, with its place and remedy. It never holds a secret.

mod annotations;
mod checksum;
mod diagnostic;
mod dns;
mod exported;
mod field_error;
mod hook;
pub mod hook_stamp;
mod id;
mod inputs;
mod interned;
pub mod keys;
mod kind_names;
mod layer;
mod manifest;
mod mask;
mod private_values;
mod refusal;
mod release;
mod revision;
mod scope;
mod stack;
mod stack_name;
pub mod suggest;
pub mod text;
mod text_fields;
mod uid;
mod validation;
mod window;

pub use annotations::{Annotations, Mode};
pub use checksum::Checksum;
pub use diagnostic::{Diagnostic, Origin};
pub use dns::{is_dns_label, is_dns_subdomain};
pub use hook::{Hook, HookEvent, HookRole};
pub use id::{GroupKind, ObjectId, ObjectRef};
pub use inputs::{Inputs, SourceRevision, UnpinnedChart};
pub use layer::{Layer, LayerKind, LayerRank, LayerState, Layers};
pub use manifest::Object;
pub use mask::{MASK, mask};
pub use private_values::PrivateValues;
pub use refusal::Refusal;
pub use release::{
    Chart, CrdPolicy, NextRevision, OwnCrds, Release, ReleaseOrder, RenderOrder, Unrendered,
};
pub use revision::{Revision, RevisionHead};
pub use scope::Scopes;
pub use stack::{Content, HandEdits, PrunePolicy, Reading, SourceUpdate, StackSettings};
pub use stack_name::StackName;
pub use text_fields::{TextField, text_fields};
pub use uid::Uid;
pub use window::{LocalTime, Window};
