//! Finds what is wrong with the files before they reach a node.
//!
//! - The *desired set* is what the files declare, read as the daemon reads them.
//! - A *lint* is a warning about valid input that is unlikely to do what its author meant.
//! - The *throwaway server* is an etcd and a kube-apiserver in a temporary folder, on a free loopback port. Once
//!   it holds the *foundation*, the Namespaces and CRDs, it *judges* each object by a dry run.
//! - What could not be checked here, such as a file without its key, is *skipped*. That is no warning.
//!
//! With a throwaway server, nothing is sent to the configured cluster or written to the state directory.

mod desired;
mod foreign;
mod foundation;
mod inert;
mod judge;
mod place;
mod report;
mod server;
mod stack_folder;
mod throwaway;
mod unbundled;
mod unexpanded;
mod unserved;

pub use desired::{DesiredSet, read_offline};
pub use judge::Missing;
pub use report::CheckReport;
pub use server::with_server;
pub use unbundled::unbundled_images;
