//! The daemon's settings: defaults, then files, then the environment, then flags.
//!
//! The *accepted* config is the text of the files that `run` or `apply` last worked with. A *loss* is a file
//! or key that had content there and has none now, as after a power cut. A loss never brings a default back.

mod accepted;
mod document;
mod files;
mod load;
mod locations;
mod loss;
mod reload;
mod rules;
mod settings;
#[cfg(test)]
mod tests;
mod verdict;

pub use crate::object::suggest::{nearest, unknown_key};
pub use load::ConfigFlags;
pub use settings::*;
pub use verdict::{Rejected, Usable};
