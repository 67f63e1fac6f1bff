//! What each kind of source needs to make and to read the parts of a [`super::proof`].

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::fetch::Fetch;
use super::tree::MAX_BYTES;
use crate::disk::{self, checksum_of, children};
use crate::object::Checksum;
use crate::oci::Descriptor;
use crate::transfer::{Failure, OrFail};

/// The limit for a part or a file that is read into memory.
const LARGEST: u64 = 4 << 20;
const STAGED: &str = "proofs";

/// Opens a part by its name. What it yields is not trusted.
#[derive(Clone, Copy)]
pub struct Parts<'a>(pub &'a dyn Fn(&str) -> Result<File, Failure>);

/// How far someone has come with a source. Its field names are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Floor {
    pub revision: String,
    pub serial: Option<u64>,
    /// The date that its signer states, in seconds since 1970.
    pub created: Option<i64>,
    /// The latest revisions before it.
    pub earlier: Vec<String>,
}

impl Parts<'_> {
    pub(super) fn read(self, name: &str) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        let read = self.0(name)?.take(LARGEST + 1).read_to_end(&mut bytes);
        read.at(name.as_ref())?;
        refuse_large(bytes)
    }

    pub(super) fn read_checked(self, digest: Checksum) -> Result<Vec<u8>, Failure> {
        let bytes = self.read(&digest.hex())?;
        (Checksum::of(&bytes) == digest)
            .then_some(bytes)
            .ok_or_else(forged)
    }

    /// A private copy, since the original could change between its check and its use.
    pub(super) fn copy_checked(self, blob: &Descriptor, folder: &Path) -> Result<PathBuf, Failure> {
        let (name, copy) = (blob.digest.hex(), folder.join(blob.digest.hex()));
        let mut original = self.0(&name)?.take(blob.size.min(MAX_BYTES));
        io::copy(&mut original, &mut File::create(&copy).at(&copy)?).at(&copy)?;
        let digest = checksum_of(File::open(&copy).at(&copy)?).at(&copy)?;
        (digest == blob.digest).then_some(copy).ok_or_else(forged)
    }
}

/// Keeps the parts of an offer that is about to land. `blobs` are linked, under their digests.
pub(super) fn stage(
    fetch: &Fetch,
    offer: &str,
    documents: &[(String, Vec<u8>)],
    blobs: &[(Checksum, &Path)],
) -> Result<(), Failure> {
    let folder = staged_folder(fetch, offer);
    let current = fetch.current().map(|it| staged_folder(fetch, &it.offer));
    for other in children(fetch.work_dir().join(STAGED)) {
        if other == folder || Some(&other) != current.as_ref() {
            fs::remove_dir_all(&other).at(&other)?;
        }
    }
    disk::create_private_dir(&folder).at(&folder)?;
    for (name, bytes) in documents {
        fs::write(folder.join(name), bytes).at(&folder)?;
    }
    for (digest, file) in blobs {
        let link = folder.join(digest.hex());
        if !link.exists() {
            fs::hard_link(file, link).at(file)?;
        }
    }
    disk::hand_over(&folder, &folder.metadata().at(&folder)?).at(&folder)
}

pub(super) fn staged_folder(fetch: &Fetch, offer: &str) -> PathBuf {
    let name = Checksum::of(offer).hex();
    fetch.work_dir().join(STAGED).join(&name[..16])
}

fn refuse_large(bytes: Vec<u8>) -> Result<Vec<u8>, Failure> {
    match bytes.len() as u64 > LARGEST {
        true => Err(Failure::refused("it is larger than 4 MiB")),
        false => Ok(bytes),
    }
}

pub(super) fn forged() -> Failure {
    Failure::refused("what the daemon holds of it does not fit its signature")
}
