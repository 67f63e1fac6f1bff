//! Why a stack's newest revision is not enforced yet. `gates` has the rules that decide it.

use crate::stack::StackName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    Open,
    /// A stored revision is being loaded, a dry run is under way, or the cluster cannot be asked yet.
    Checking,
    DependsOn(StackName),
    Paused,
    /// Its images are not all on the node yet.
    Images,
    /// Their registry has refused one of them.
    ImagesRefused,
    /// No maintenance window is open.
    Window,
    /// An upper directory's mask or replacement is gone, and still stands.
    Covered,
    /// The dry run found an invalid object, or `dependsOn` is wrong.
    Refused,
    RolledBack,
}
