//! What the reader makes of a text.

use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::object::manifest::Object;

/// A file that is no manifest at all could give an error a line.
pub const MAX_ERRORS: usize = 1000;

#[derive(Debug, Default)]
pub struct Parsed {
    pub objects: Vec<Arc<Object>>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}
