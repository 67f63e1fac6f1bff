//! Why a job gave no output, by what the queue does about it.

use crate::diagnostic::Diagnostic;

pub enum RenderError {
    /// It would fail again on the same inputs.
    Permanent(Vec<Diagnostic>),
    /// It is retried with backoff.
    Transient(Diagnostic),
    /// It runs once the apiserver is up.
    NeedsCluster,
    /// It is a chart, and runs once the planner has said as which revision.
    NeedsOrder,
    /// An input changed after it was hashed, so the stack is read again.
    Outdated,
}

impl RenderError {
    pub fn permanent(error: Diagnostic) -> Self {
        Self::Permanent(vec![error])
    }
}
