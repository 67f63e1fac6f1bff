//! What runs where: the nodes and pods by which a workload's own counts are checked.
//!
//! - A **workload** is an object that pods belong to, such as a Deployment. A pod with no controller is its own.
//! - A **report** is the little that is kept of a Node or a Pod.
//! - A status is **stale** if it was written before this machine last started. etcd keeps such a status, and
//!   nothing corrects it until the kubelet is back, or has been missed for most of a minute.

mod nodes;
mod pods;
mod report;

pub use nodes::{Locality, Node, NodeReport, Nodes};
pub use pods::{Pod, PodEvent, Pods};
pub use report::{ContainerTrouble, Exit, PodPhase, PodReport, PodWarning, Trouble};

/// Why a collection cannot be listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unlisted {
    /// That will last, so health has to do without it.
    Forbidden,
    Failed(String),
}

/// How far a collection is known. One that was listed stays so through an outage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Listing {
    #[default]
    Pending,
    Listed,
    Unlisted(Unlisted),
}

impl Listing {
    pub fn is_forbidden(&self) -> bool {
        *self == Self::Unlisted(Unlisted::Forbidden)
    }

    /// Why nothing that depends on `collection` can be called healthy yet.
    pub fn doubt(&self, collection: &str) -> Option<String> {
        match self {
            Self::Listed | Self::Unlisted(Unlisted::Forbidden) => None,
            Self::Pending => Some(format!("{collection} have not been listed yet")),
            Self::Unlisted(Unlisted::Failed(why)) => {
                Some(format!("{collection} cannot be listed: {why}"))
            }
        }
    }

    /// Whether this error replaces what is known.
    fn gives_way_to(&self, error: &Unlisted) -> bool {
        *self != Self::Listed || *error == Unlisted::Forbidden
    }
}
