//! The StorageClass `local`: a folder and a `local` PersistentVolume for each claim.
//!
//! A volume is precious. Its data belongs to a namespace and a claim's name, not to a uid, so it finds its claim again
//! after etcd was lost, restored or rolled back. A pod gets its own data or waits.
//!
//! - A *folder* is `pvc-UID_NAMESPACE_CLAIM`. It is renamed when its claim comes back under another uid.
//! - The *ledger* says which folder each claim had last, and which folders are *retired*: their claim was deleted on
//!   purpose, so no later claim gets their data.
//! - A *moment* is all volumes as a backup saves them. It has a *replica* of each, in which the files that pods write are
//!   copies, and the *cold* ones are hard links.
//!
//! Whoever can write to the apiserver chooses the names here, so a folder is only ever one name in our own.

mod copier;
mod folders;
mod freezer;
mod ledger;
mod moment;
mod objects;
mod provisioner;
mod replica;
mod store;
mod unfinished;

pub use folders::delete_all;
pub use freezer::{run_as_freezer, thaw_leftovers};
pub use ledger::Ledger;
pub use moment::Moment;
pub use provisioner::{NAME, run};
pub use store::{Inventory, VolumeStore};
