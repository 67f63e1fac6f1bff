//! Finds the upstream programs, and installs pinned releases of those that are missing.
//!
//! - A [`Tool`] is one such program. All that is known of it stands in one row of the table in `catalog`.
//! - The *search order* is what bundles have brought, `programs.binDir`, `PATH`, and the state directory's `bin`.
//! - An *offer* is the programs of one bundle. Those that the box needs go on its [`Shelf`].
//! - A copy outside the tool's range of versions is *passed over*, and the log says so once.
//! - A *version need* is what a server's version has to fit, such as the version that wrote its data.
//! - An *installer* is apt, a conda manager or an upstream download. A program appears whole or not at all.
//! - A version with a *weakness* runs only while there is no *sound* one.
//!
//! The daemon's user chooses what the state directory holds. So root looks there, and runs what it finds, only within
//! `supervise::act_as`.
//!
//! Everything here blocks, for as long as an install takes on first need.

mod answers;
mod apt;
mod catalog;
mod download;
mod family;
mod install;
mod offer;
pub mod outcome;
mod search;
mod servers;
mod shelf;
mod version;

pub use answers::version_of;
pub use catalog::Tool;
pub use family::Family;
pub use install::is_intact;
pub use offer::{Offered, Standing, are_settled, in_use, lacking, offer_id};
pub use search::{FoundProgram, Search, find};
pub use servers::{ServerPrograms, Versions, WRITERS, install_servers};
pub use shelf::{ProgramSet, Shelf};
pub use version::Version;
