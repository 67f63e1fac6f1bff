//! Objects, their identity and their checksums. Nothing here does I/O.
//!
//! - An **object** is one checked manifest, kept as canonical JSON. Its **checksum** covers that JSON, so comments,
//!   key order and formatting change nothing.
//! - Its **identity** is group, kind, namespace and name.

mod annotations;
mod checksum;
mod dns;
mod exported;
mod field_error;
mod id;
mod image_name;
mod interned;
pub mod keys;
mod kind_names;
mod manifest;
mod mask;
mod private_values;
mod scope;
pub mod text;
mod text_fields;
mod validation;

pub use annotations::{Annotations, Mode};
pub use checksum::Checksum;
pub use dns::{is_dns_label, is_dns_subdomain};
pub use id::{GroupKind, ObjectId, ObjectRef};
pub use image_name::ImageName;
pub use manifest::Object;
pub use mask::{MASK, mask};
pub use private_values::{PrivateValues, conceal, mask_concealed};
pub use scope::Scopes;
pub use text_fields::{TextField, text_fields};
