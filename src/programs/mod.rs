//! Finds the upstream programs, and installs pinned releases of those that are missing.
//!
//! - A [`Tool`] is one such program. All that is known of it stands in one row of the table in `catalog`.
//! - The *search order* is `programs.binDir`, then `PATH`, then the state directory's `bin`.
//! - A copy outside the tool's range of versions is *passed over*, and the log says so once.
//! - A [`VersionNeed`] is what a server's version has to fit, such as the version that wrote its data.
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
mod install;
mod search;
mod version;

pub use answers::version_of;
pub use catalog::Tool;
pub use install::is_intact;
pub use search::{FoundProgram, Search, VersionNeed, find};
pub use version::Version;
