//! Images: imported with no registry or pulled ahead, kept whole, and removed when nothing needs them.
//!
//! - An *archive* is a file as `docker save` or `podman save` writes it, plain or gzipped. It lies in one of
//!   `node.imageDirs`, or came with a bundle, or is one of trueup's *own*.
//! - Its *stamp* changes whenever the file does.
//! - The *ledger* says which images came from which archive. An archive is imported when its stamp is not in the
//!   ledger, or when one of its images is gone.
//! - A *blob* is a packed part of an image. containerd syncs it, and names it by its digest.
//! - A *layer* is a blob once it is unpacked, which containerd neither syncs nor checks. So we do, and note its
//!   checksum in the *catalog*, beside the names of all images.
//! - The *salvage* is the blobs of a containerd whose other files were thrown away. The catalog's images come back from
//!   there, so even one that was pulled needs no network.
//! - The *stock* is the images that are ready for a pod, as the keeper and the pulls both see them.

mod archives;
mod catalog;
mod ctr;
mod importer;
mod keeper;
mod layers;
mod ledger;
mod loose;
mod notes;
mod own;
mod pull;
mod salvage;
mod service;
mod stock;
mod unused;

pub use ctr::check_index;
pub use salvage::Salvage;
pub use service::{NAME, run};
pub use stock::take_turn;
