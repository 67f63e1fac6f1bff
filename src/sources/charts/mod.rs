//! Charts from a repository. Each is fetched once and kept in `charts` in the state directory, so that Helm is handed
//! a local file, and a node with no network can still render.
//!
//! - A **remote chart** is a repository, a name and a version or range, and may be **pinned** to a digest. It has one
//!   folder, and one chart in it, which is checked each time that a stack is read.
//! - An exact version or a pinned chart is never asked for again. A range is, once an hour, and a newer version
//!   replaces the file. The stack hears of that as of any other file that changes.

mod cache;
mod index;
mod kept;
mod pull;

pub use cache::{ChartState, Charts};
#[cfg(any(test, fuzzing))]
pub use index::versions_in;
pub use kept::KeptChart;
