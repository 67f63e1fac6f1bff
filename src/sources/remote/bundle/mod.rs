//! Offline bundles: manifests, images and programs in one signed file. A bundle's revision is its serial.
//!
//! It is an OCI image layout in a tar archive. `index.json` has the serial and names one manifest, whose layers are
//! the files, the image archives and the programs. `index.json.sig` is an SSH signature of the index, and so of all the rest.

mod blob;
mod carrier;
mod create;
mod format;
mod images;
mod program_blobs;
mod programs;
mod proof;
mod reader;
mod selection;
mod server;
mod signature;
mod source;

pub use create::{Recipe, create};
pub use images::imported_images;
pub use programs::{ProgramOffer, prove_programs};
pub(super) use proof::prove;
pub use reader::{Contents, verify};
pub(super) use server::from_server;
pub(super) use source::{from_stick, restore, trust};
#[cfg(any(test, fuzzing))]
pub use {reader::Bundle, signature::Signer};
