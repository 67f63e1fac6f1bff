//! Takes the box's config from a source: reads `_config.yaml` in a verified revision, tries it, and keeps or undoes it.
//!
//! - The **courier** is the daemon's service. It keeps the book of [`crate::config::shipped`] layers, and runs trials.
//! - A **trial** passes if the source can still be fetched and verified, root has taken the layer too, and what worked
//!   still works. A layer that has failed leaves a **setback**, which says when it may be tried again.
//! - A **step** is a layer that was kept or is on trial, with the proof of its revision. The **handover** lists them.
//! - **Root** reads each step from its proof as the daemon did, under keys of its own, and keeps a book of its own.
//!   The daemon's user can hold steps back. It can also pass off a later revision of another ring that the same keys
//!   have signed, since git signs no branch's name.
//!
//! The same revision, own files and earlier layer always give the same layer, so root and the daemon agree.

mod age;
mod checkout;
mod courier;
mod enrollment;
mod handover;
mod intake;
mod notes;
mod opener;
mod reader;
mod ring;
mod root;
#[cfg(test)]
mod tests;
mod trial;

pub use age::age_recipients;
pub use checkout::Checkout;
pub use courier::{Apply, Courier};
pub use enrollment::Enrollment;
pub use handover::Handover;
pub use root::{RootLayers, follow_as_root};
