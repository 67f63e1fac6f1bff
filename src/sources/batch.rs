//! What the sources hand to the planner.

use crate::stack::SourceUpdate;

#[derive(Debug)]
pub struct SourceBatch {
    pub updates: Vec<SourceUpdate>,
    /// The highest scan that was asked for before these were read.
    pub scan: u64,
}
