//! The embedded etcd. It listens only on Unix sockets in a private folder, so it takes no port and no
//! other user reaches it.
//!
//! Its data directory holds a *log* of writes and a *database* of their outcome, and we add two *snapshots*
//! of the database. Each is a *data source* from which a *candidate* directory can be made. A *revision* is
//! etcd's count of writes, by which a repair tells the newest candidate.
//!
//! The data directory is only ever replaced whole, by a candidate on which etcd has run, and the old one is kept.

mod attempts;
mod candidate;
mod choice;
mod client;
mod durability;
mod files;
mod first_start;
mod fit;
mod history;
mod position;
mod repair;
mod room;
mod server;
mod service;
pub mod snapshots;
mod source;
mod stopped;
mod upkeep;
mod values;
pub mod way_back;

pub use attempts::RepairAttempts;
pub use candidate::{CandidateDir, Rejection};
pub use client::{CLIENT_URL, EtcdClient};
pub use fit::require_data_that_fits;
pub use history::refuse_newer;
pub use position::EtcdPosition;
pub use service::run;
pub use stopped::snapshot_of_stopped;
pub use values::undecodable_type;
