//! The daemon's settings: defaults, then files, then the environment, then flags.

mod document;
mod load;
mod locations;
mod reload;
mod rules;
mod settings;
mod suggest;
#[cfg(test)]
mod tests;

pub use load::Overrides;
pub use settings::*;
pub use suggest::{nearest, unknown_key};
