//! What the daemon asks of the node about images, and what the node answers.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::object::Checksum;

/// All the images that waiting revisions need. It holds passwords, so it is never written to the disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageOrders {
    /// By an id that changes with the order.
    pub orders: BTreeMap<Checksum, ImageOrder>,
    /// It rises whenever what has failed is to be tried at once.
    pub retries: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ImageOrder {
    /// As the manifest spells it.
    pub image: String,
    pub policy: PullPolicy,
    /// The text of each pull Secret, in the form of Docker's `config.json`.
    pub logins: Vec<String>,
}

impl fmt::Debug for ImageOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.image, self.policy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PullPolicy {
    Never,
    IfNotPresent,
    /// The registry is asked once for each order. If it cannot say, the image that is there will do.
    Always,
}

/// The node's answer to each order, by its id.
pub type ImageStates = BTreeMap<Checksum, ImageState>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ImageState {
    There,
    /// It may not be pulled, so only an archive can bring it.
    Absent,
    Coming {
        progress: Option<Progress>,
        /// Why the last try failed, unless something has arrived since.
        obstacle: Option<String>,
    },
    /// Every registry has refused it. They are still asked from time to time.
    Refused {
        cause: String,
        /// A login might help.
        is_denied: bool,
    },
}

/// How far the layers that the box lacked have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    pub bytes: u64,
    pub total_bytes: u64,
    pub bytes_per_second: u64,
    /// Absent while nothing arrives.
    pub seconds_left: Option<u64>,
}

/// One image that is being fetched for a stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageFetch {
    pub image: String,
    #[serde(flatten)]
    pub progress: Progress,
}
