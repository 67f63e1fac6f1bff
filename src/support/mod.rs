//! One archive that tells someone far away what a node is doing.
//!
//! - A *part* is one file in it. A part that cannot be had is left out, and the archive says why.
//! - The *private values* are those of the variables, of the Secrets and of the encrypted files.
//!
//! No part is a manifest, a key or a Secret, and every part has the private values masked. Nothing is changed but
//! the archive's own file.

mod archive;
mod cluster;
mod gather;
mod machine;
mod settings;

pub use gather::write_archive;
