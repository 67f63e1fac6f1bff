//! A kind, as discovery describes it.

/// How the cluster serves a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub plural: String,
    /// One that is known to be served.
    pub version: String,
    pub namespaced: bool,
}
