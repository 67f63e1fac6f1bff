//! Images with no registry.
//!
//! - An *archive* is a file as `docker save` or `podman save` writes it, plain or gzipped. It lies in one of
//!   `node.imageDirs`, or came with a bundle, or is one of trueup's *own*.
//! - Its *stamp* changes whenever the file does.
//! - The *ledger* says which images came from which archive. An archive is imported when its stamp is not in the
//!   ledger, or when one of its images is gone, as after the kubelet has made room on a full disk.

mod archives;
mod ctr;
mod importer;
mod ledger;
mod own;

pub use importer::{NAME, keep_imported};
