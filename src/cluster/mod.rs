//! The client: requests with deadlines, watches, and the writes that the planner asks for.

mod connection;
mod error;
mod watch;

pub use connection::{Call, Connection, Fence, encode};
pub use error::{ApiError, Refusal};
pub use watch::{Query, Watch, WatchEvent};
