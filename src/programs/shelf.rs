//! Where the programs that bundles have brought are kept. The daemon and the node each have a shelf of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::disk::{Format, checksum_of, children, commit_draft, create_private_file, sync};
use crate::object::Checksum;

/// The offers of which the box needs nothing more.
const SETTLED: Format = Format {
    name: "settled-offers",
    version: 1,
};

/// Digests by program name.
pub type ProgramSet = BTreeMap<String, Checksum>;

#[derive(Clone)]
pub struct Shelf(PathBuf);

impl Shelf {
    /// `home` is the state directory, or the node's data directory.
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("programs"))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The programs in force, by their names. It comes first in the search order.
    pub fn current(&self) -> PathBuf {
        self.0.join("current")
    }

    pub fn file(&self, name: &str, digest: Checksum) -> PathBuf {
        self.0.join("store").join(digest.hex()).join(name)
    }

    pub fn has(&self, name: &str, digest: Checksum) -> bool {
        self.file(name, digest).is_file()
    }

    /// Only the home keeps others out. Root's programs may be run as another user, as CoreDNS is.
    pub fn create(&self) -> io::Result<()> {
        create_open_dir(&self.0)
    }

    /// The program appears whole, and only if `content` has this digest.
    pub fn add(&self, name: &str, digest: Checksum, mut content: impl Read) -> io::Result<()> {
        let file = self.file(name, digest);
        create_open_dir(file.parent().unwrap_or(&self.0))?;
        let draft = file.with_added_extension("draft");
        let mut write = || {
            io::copy(&mut content, &mut create_private_file(&draft)?)?;
            if checksum_of(File::open(&draft)?)? != digest {
                return Err(io::Error::other("it is not the file that was signed"));
            }
            fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
            commit_draft(&draft, &file)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// Reads all of a program, and takes it off the shelf if it is damaged. Its link in force stays.
    pub fn drop_if_damaged(&self, name: &str, digest: Checksum) -> bool {
        let file = self.file(name, digest);
        let found = File::open(&file).and_then(checksum_of);
        let is_damaged = !found.is_ok_and(|found| found == digest);
        if is_damaged {
            let _ = fs::remove_file(file);
        }
        is_damaged
    }

    /// Whether this very file is in force.
    pub fn is_linked(&self, name: &str, digest: Checksum) -> bool {
        is_same_file(&self.file(name, digest), &self.current().join(name))
    }

    /// Makes `folder` hold these programs and no others. One that is not on the shelf is left as it is.
    pub fn link(&self, programs: &ProgramSet, folder: &Path) -> io::Result<()> {
        for link in children(folder) {
            if !programs.keys().any(|name| link.ends_with(name)) {
                fs::remove_file(link)?;
            }
        }
        for (name, &digest) in programs {
            let (file, link) = (self.file(name, digest), folder.join(name));
            if file.exists() && !is_same_file(&file, &link) {
                create_open_dir(folder)?;
                let draft = link.with_added_extension("draft");
                fs::hard_link(file, &draft)?;
                fs::rename(draft, link)?;
            }
        }
        Ok(())
    }

    /// What stays is tried again the next time.
    pub fn keep_only(&self, digests: &BTreeSet<Checksum>) {
        for folder in children(self.0.join("store")) {
            if !digests.iter().any(|digest| folder.ends_with(digest.hex())) {
                let _ = fs::remove_dir_all(folder);
            }
        }
    }

    pub fn settled(&self) -> BTreeSet<Checksum> {
        let read = SETTLED.read_json(&self.0.join(SETTLED.name));
        read.ok().flatten().unwrap_or_default()
    }

    pub fn set_settled(&self, offers: &BTreeSet<Checksum>) -> io::Result<()> {
        self.create()?;
        SETTLED.write_json(&self.0.join(SETTLED.name), offers)
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let inode = |path: &Path| Some(path.metadata().ok()?.ino());
    inode(one).is_some() && inode(one) == inode(other)
}

fn create_open_dir(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else {
        return Ok(());
    };
    create_open_dir(parent)?;
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    sync(parent)
}
