//! Backups of a whole box to a restic repository, and restores from there.
//!
//! - A *backup* is one restic snapshot: the control plane's archive as `trueup backup FILE` makes it, the node's volumes,
//!   and its *contents*, which list those.
//! - The *site* is where that work is done. With a node it is root's, in `node.dataDir`, and the control plane's part is
//!   left to a child that runs as the daemon's user. With none, all of it is that user's, in the state directory.
//! - A *lineage* names the backups of one box and of the spares that replaced it. Old backups make way only for new ones
//!   of their own lineage, so a spare that was started empty pushes nothing out.
//! - The *record* says how the last backup went. The command and the timer both write it, and the status shows it.
//!
//! Everything here blocks, but for `service`.

mod contents;
mod control_plane;
mod credentials;
mod gate;
mod progress;
mod record;
mod restic;
mod restore;
mod save;
mod service;
mod site;

pub use control_plane::{PlaneChild, RestoredPlane, SavedPlane};
pub use progress::{Progress, Step};
pub use restore::restore;
pub use save::{Trigger, save};
pub use service::service;
pub use site::{Site, has_node};
