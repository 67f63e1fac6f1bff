//! What the daemon knows, as data. These types are the JSON that commands print.

mod board;
mod report;

pub use board::{Board, Posted};
pub use report::*;
