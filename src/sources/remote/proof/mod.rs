//! Shows a revision's files to someone who trusts nothing but the source's keys, as root does.
//!
//! - A **proof** is a folder of **parts**: the signed documents, and whatever leads from them by checksums to some files.
//! - To **open** it is to check its signature. Each part is checked as it is read, and no program ever gets the folder.
//! - The daemon **gathers** a proof by opening it in the same way, and keeping each part that was asked for.
//! - git has its objects at hand. The other kinds **stage** their parts during the fetch.

mod git;
mod git_signature;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use self::git::Commit;
use super::fetch::Fetch;
pub use super::parts::{Floor, Parts};
use super::parts::{forged, staged_folder};
use super::refusal::LastRefusal;
use super::tree::Tree;
use super::{bundle, oci};
use crate::config::{Config, Source, SourceKind};
use crate::disk;
use crate::object::Checksum;
use crate::sources::snapshots::{Snapshots, keys_checksum};
use crate::transfer::{Cancellation, Failure, OrFail};

const REMEMBERED: usize = 100;

/// A revision whose signature has been checked.
pub struct Proven<'a> {
    pub reached: Floor,
    files: Files<'a>,
}

enum Files<'a> {
    Git(Commit<'a>),
    Unpacked(tempfile::TempDir),
}

/// A source's snapshot.
#[derive(Clone, PartialEq)]
pub struct Offered {
    pub revision: String,
    pub offer: String,
    /// Whether it came from where the source points now, and a key that counts now has signed it.
    pub counts: bool,
}

impl Offered {
    pub fn by(config: &Config, source: &Source) -> Option<Self> {
        let snapshots = Snapshots::of(&config.state_dir, &source.name);
        let about = snapshots.current().ok()??;
        let identity = match source.kind()? {
            SourceKind::Git(git) => super::git::identity(git),
            SourceKind::Oci(oci) => oci::identity(oci),
            SourceKind::Archive(_) | SourceKind::Bundle(_) => Checksum::of("bundle"),
        };
        Some(Self {
            counts: about.mark.is_some_and(|it| it.source_identity == identity)
                && about.keys == Some(keys_checksum(&source.verify)),
            revision: about.revision,
            offer: about.offer,
        })
    }

    /// The path that changes with it.
    pub fn link(config: &Config, source: &Source) -> PathBuf {
        Snapshots::of(&config.state_dir, &source.name).link()
    }
}

impl<'a> Proven<'a> {
    /// `scratch` is a private folder, in which it may make others while it lives.
    pub fn open(
        source: &Source,
        offer: &str,
        parts: Parts<'a>,
        scratch: &Path,
    ) -> Result<Self, Failure> {
        if !source.verify.is_on() {
            return Err(Failure::refused("it has no `verify`"));
        }
        let folder = tempfile::tempdir_in(scratch).at(scratch)?;
        let top = folder.path().join("tree");
        fs::create_dir(&top).at(&top)?;
        let mut tree = Tree::writing_to(top);
        let reached = match source.kind() {
            Some(SourceKind::Git(git)) => {
                let (reached, commit) = Commit::open(source, git, offer, parts, folder.path())?;
                let files = Files::Git(commit);
                return Ok(Self { reached, files });
            }
            Some(SourceKind::Oci(oci)) => {
                oci::prove(source, oci, offer, parts, folder.path(), &mut tree)?
            }
            Some(SourceKind::Bundle(_)) => bundle::prove(source, parts, folder.path(), &mut tree)?,
            Some(SourceKind::Archive(_)) | None => return Err(forged()),
        };
        tree.finish()?;
        let files = Files::Unpacked(folder);
        Ok(Self { reached, files })
    }

    /// The file at this path from the top, if there is one.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let path = match &self.files {
            Files::Git(commit) => return commit.read(path),
            Files::Unpacked(folder) => folder.path().join("tree").join(path),
        };
        if !path.is_file() {
            return Ok(None);
        }
        let open = |_: &str| File::open(&path).at(&path);
        Parts(&open).read("the file").map(Some)
    }

    /// The floor after this revision, or an error if it lies behind `floor`.
    pub fn advance(&self, floor: &Floor) -> Result<Floor, Failure> {
        let new = &self.reached;
        if new.revision == floor.revision {
            return Ok(floor.clone());
        }
        let was_left = floor.earlier.contains(&new.revision);
        let is_newer = match &self.files {
            Files::Git(commit) => {
                !was_left && (new.created > floor.created || commit.descends_from(&floor.revision))
            }
            _ if new.serial.or(floor.serial).is_some() => new.serial > floor.serial,
            _ => {
                !was_left
                    && new
                        .created
                        .zip(floor.created)
                        .is_none_or(|(new, old)| new >= old)
            }
        };
        if !is_newer && !floor.revision.is_empty() {
            return Err(Failure::refused(format!(
                "it is older than {}, and a verified source never goes backwards",
                floor.revision
            )));
        }
        let earlier = [&floor.revision].into_iter().chain(&floor.earlier);
        Ok(Floor {
            earlier: earlier.take(REMEMBERED).cloned().collect(),
            ..new.clone()
        })
    }
}

/// Has `read` look at an offer that has been fetched, and leaves a proof of all that it saw in the empty `folder`.
pub fn gather<T>(
    config: &Config,
    source: &Source,
    offer: &str,
    folder: &Path,
    read: impl FnOnce(&Proven) -> T,
) -> Result<T, Failure> {
    let (cancellation, last_refusal) = (Cancellation::default(), LastRefusal::default());
    let fetch = Fetch::begin(config, source, &cancellation, &last_refusal)?;
    let objects = match source.kind() {
        Some(SourceKind::Git(git)) => Some(super::git::Objects::of(&fetch, git)?),
        _ => None,
    };
    let part = |name: &str| {
        let path = folder.join(name);
        match &objects {
            _ if path.exists() => {}
            Some(objects) => fs::write(&path, objects.read(name)?).at(&path)?,
            None => {
                let staged = staged_folder(&fetch, offer).join(name);
                fs::hard_link(&staged, &path).at(&staged)?;
            }
        }
        File::open(&path).at(&path)
    };
    let outcome = read(&Proven::open(source, offer, Parts(&part), folder)?);
    disk::hand_over(folder, &folder.metadata().at(folder)?).at(folder)?;
    Ok(outcome)
}
