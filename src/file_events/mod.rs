//! Waits for files to change, and then to come to rest.
//!
//! - A **burst** is a run of events that is read as one change. Its **pace** says how long it must be quiet.
//! - A [`PathWatcher`] follows a few paths, such as the config's. `sources/local/watch` reads the manifests' events on
//!   the thread that reads those files, since it must know of every write up to the moment of a reading.

mod burst;
mod paths;

pub use burst::{Burst, EventClass, Pace};
pub use paths::PathWatcher;
