//! What the daemon and the node leave for each other about images. Each reads the other's files as data only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::format::Format;
use crate::stack::StackName;

/// The images that the kept revisions name, as their manifests spell them: by stack, and by the revision's number.
/// The daemon writes it into its state directory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NamedImages(pub BTreeMap<StackName, BTreeMap<u32, BTreeSet<String>>>);

impl NamedImages {
    pub const FORMAT: Format = Format {
        name: "named-images",
        version: 1,
    };

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.0.values().flat_map(BTreeMap::values).flatten()
    }
}

/// The bytes that a bundle's images lack on the disk. The daemon leaves it among the archives until they fit.
pub const ROOM_WANTED: Format = Format {
    name: "room-wanted",
    version: 1,
};

/// Changes whenever an archive does. It has the change time, since an OS image gives every file one modification time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    changed: i64,
    nanoseconds: i64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            size: file.len(),
            changed: file.ctime(),
            nanoseconds: file.ctime_nsec(),
        }
    }
}

/// What the node says of one archive of a bundle, in a file that has the archive's checksum for its name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportNote {
    /// It is set while containerd has all the images of the archive with this stamp.
    pub imported: Option<Stamp>,
    /// The file names of the archives that have taken one of its names since.
    pub replaced_by: BTreeSet<String>,
    /// A kept revision names one of its images, so it stays as their second copy.
    pub needed: bool,
}

impl ImportNote {
    pub const FORMAT: Format = Format {
        name: "import-note",
        version: 1,
    };
}
