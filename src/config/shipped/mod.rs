//! The part of the config that a source brings, as data. The room `shipping` reads it from a revision and tries it.
//!
//! - A *layer* is one source's `_config.yaml` files, decrypted, with the files that they name.
//! - A file of a source is known by its *label*, such as `source:fleet/keys/signers`.
//! - The *book* stores the layers in force. It is precious, since they may hold the only keys that still work.
//! - Programs need files, so a layer's are *unpacked* into a private folder in memory whenever the config is read.

mod book;
mod layer;
mod merge;
mod rules;
mod unpacked;

pub use book::Book;
pub use layer::{Address, Document, Layer, Layers, NamedFile, Pin, Shipped};
pub(super) use merge::{lay_over, resolve_labels};
pub(super) use rules::check;
pub use rules::refuse_fixed_keys;
pub use unpacked::Unpacked;
