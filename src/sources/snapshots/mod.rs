//! What a box keeps of one source, in `sources/NAME` and `marks/NAME` in the state directory.
//!
//! - A **snapshot** is a folder with a revision's `tree` of files, their `inventory`, and an `about`. It is a copy, and
//!   is written again if it is damaged.
//! - An **inventory** has the checksums that tell whether a tree is still as it was written.
//! - A **mark** is how far a verified source has come. A signature does not prove freshness, so an offer that lies
//!   behind the mark is refused. It cannot be fetched again, so `marks/NAME` holds the current `about` a second time.
//!
//! The link `current` leads to one tree, and is swapped only once all of that folder is on the disk. So the files,
//! their revision and the mark change in one step, whenever the power is cut.

mod folder;
mod inventory;
mod keys;
mod mark;

pub use folder::{About, Latest, Snapshots, refuse_newer};
pub use inventory::Inventory;
pub use keys::{keys_checksum, unexpired_signers};
pub use mark::{Backwards, Kinship, Mark, Reached, Signer, Trust, advance};
