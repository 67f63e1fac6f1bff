//! The Kubernetes client: requests with deadlines, and watches. It knows nothing of stacks or of the planner.
//!
//! - A [`Connection`] sends [`Call`]s to one apiserver. Under leader election a [`Fence`] stops its writes once the
//!   Lease has run out.
//! - A [`Watch`] lists a collection and then follows it. A [`Mirror`] does so and holds the collection in memory.
//!
//! Invariants:
//! - Every request has a deadline, and the connection never repeats one by itself.
//! - The server's text can quote a Secret. After a request that carried one, show only what [`explain`] makes of its error.

mod call;
mod connection;
mod error;
mod fence;
mod go_syntax;
mod kubeconfig;
mod kubeconfig_file;
mod mirror;
mod token_file;
mod watch;
mod watch_stream;
mod wording;

pub use call::{Call, encode};
pub use connection::Connection;
pub use error::{ApiError, ApiStatus, StatusCause};
pub use fence::Fence;
pub use go_syntax::without_go_syntax;
pub use mirror::{Mirror, Mirrored};
pub use watch::{Query, Watch};
pub use watch_stream::{Update, WatchEvent};
pub use wording::{ServerText, dead_webhook, explain, message_of, shorten};
