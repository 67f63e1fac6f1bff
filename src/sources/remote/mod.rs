//! Fetches sources. Every kind takes the same steps: resolve, download, verify, unpack, sync to disk, swap one link.
//!
//! - An **offer** is what a server names now: a commit or tag, a digest, or a bundle's index.
//! - A **fetch** is one try to turn the offer into a snapshot. One that fails, or is cut, changes nothing.
//! - A **fetcher** is the thread that fetches one source at its pace. Nothing waits for it but `sync --now`.
//! - A **tree** is a snapshot's files. It is checked whole, against limits and for links that lead out, before any
//!   is written.
//! - A **review** begins each fetch, and asks no server. It writes a damaged snapshot again from what the last fetch
//!   has kept, and judges its signature by the keys that are trusted now.
//! - A source's **work directory** holds its snapshots, and what its kind keeps between fetches.
//!
//! Each kind has one module here, and `archive` is the smallest. A new kind needs a `fetch` that ends in `Fetch::land`,
//! and its arms in `fetchers` and `review`, which the compiler asks for. Its keys go in `config::sources`.

mod archive;
pub mod bundle;
mod fetch;
mod fetchers;
mod git;
pub(super) mod oci;
mod parts;
pub mod probe;
pub mod proof;
mod refusal;
mod review;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;

pub use fetchers::Fetchers;
pub use tree::MAX_BYTES;
#[cfg(any(test, fuzzing))]
pub use {tree::Tree, unpack::unpack};
