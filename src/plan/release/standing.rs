//! What a release means for the state of its stack.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Done,
    /// It goes on in a moment, with nobody's help.
    Busy,
    /// A hook runs, or the post hooks wait for health.
    Running,
    /// The same, and nothing is left to write afterwards.
    Finishing,
    /// By something else that the status shows, or by an obstacle that may pass.
    Blocked,
    Failed,
}
