//! The files of one source's snapshots, and the swap from one to the next.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::inventory::Inventory;
use super::mark::{Mark, Reached};
use crate::disk::{self, Format, ReadError, children};
use crate::object::Checksum;

const ABOUT: Format = Format {
    name: "snapshot",
    version: 1,
};
const ALL: &str = "sources";

#[derive(Clone)]
pub struct Snapshots {
    folder: PathBuf,
    /// The second copy lies outside the folder, so that it outlasts the loss of all snapshots.
    second_about: PathBuf,
}

/// What is known of one snapshot. Its field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct About {
    /// The full commit or digest, or a bundle's serial.
    pub revision: String,
    /// What the server offered, such as a tag object or a bundle's index. While it offers the same, nothing is new.
    pub offer: String,
    /// A checksum of the source's settings and keys. Under others, the offer is verified again.
    pub settings: Checksum,
    /// When it arrived, in seconds since 1970.
    pub fetched_at: u64,
    /// How far the source has come with it, if its signature was checked.
    pub mark: Option<Mark>,
    /// A checksum of the keys under which that signature was last found good. Under others it is not verified.
    pub keys: Option<Checksum>,
    /// The inventory's checksum. It is optional in format 1, whose first snapshots had no inventory.
    pub inventory: Option<Checksum>,
    /// The archives in `images` that came with it.
    pub images: Vec<Checksum>,
}

/// What is left to say of the last revision that a source was at.
pub enum Latest {
    NeverFetched,
    Current(About),
    /// The snapshot or its `about` is gone, and this is the second copy.
    Remembered(About),
    /// The source was fetched, and neither copy can be read.
    Lost,
}

/// A snapshot that is being made. Nothing reads it.
pub struct Draft {
    name: String,
    folder: PathBuf,
}

impl About {
    /// `None` if its signature was not checked.
    pub fn reached(&self) -> Option<Reached> {
        Some(Reached {
            revision: self.revision.clone(),
            offer: self.offer.clone(),
            mark: self.mark.clone()?,
        })
    }
}

impl Draft {
    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }
}

/// Fails if a newer release has written one.
pub fn refuse_newer(state_dir: &Path) -> Result<(), ReadError> {
    for snapshots in Snapshots::all(state_dir) {
        ABOUT.refuse_newer(&snapshots.current_about())?;
    }
    Ok(())
}

impl Snapshots {
    pub fn of(state_dir: &Path, source: impl AsRef<Path>) -> Self {
        Self {
            folder: state_dir.join(ALL).join(&source),
            second_about: state_dir.join("marks").join(&source),
        }
    }

    /// Those of sources that have left the config too.
    pub fn all(state_dir: &Path) -> impl Iterator<Item = Self> {
        let folders = children(state_dir.join(ALL));
        folders.filter_map(|folder| Some(Self::of(state_dir, folder.file_name()?)))
    }

    pub fn link(&self) -> PathBuf {
        self.folder.join("current")
    }

    /// Where a fetch keeps its own files, such as a git repository.
    pub fn work_dir(&self) -> &Path {
        &self.folder
    }

    /// `None` if there is no current snapshot.
    pub fn current(&self) -> Result<Option<About>, ReadError> {
        ABOUT.read_json(&self.current_about())
    }

    /// Fails only if a newer release has written it.
    pub fn latest(&self) -> Result<Latest, ReadError> {
        match self.current() {
            Ok(Some(about)) => return Ok(Latest::Current(about)),
            Err(newer @ ReadError::Newer { .. }) => return Err(newer),
            Ok(None) | Err(_) => {}
        }
        Ok(match ABOUT.read_json(&self.second_about) {
            Ok(Some(about)) => Latest::Remembered(about),
            Ok(None) if self.link().symlink_metadata().is_err() => Latest::NeverFetched,
            Ok(None) | Err(_) => Latest::Lost,
        })
    }

    /// What a person deletes to have the source start afresh.
    pub fn places(&self) -> [&Path; 2] {
        [&self.folder, &self.second_about]
    }

    /// The current one, the one before it, and any whose swap was cut short.
    pub fn kept(&self) -> impl Iterator<Item = About> + use<> {
        let folders = children(self.folder.join("snapshots"));
        let files = folders.map(|folder| folder.join("about"));
        let files = files.chain([self.second_about.clone()]);
        files.filter_map(|file| ABOUT.read_json(&file).ok()?)
    }

    /// Those of all snapshots but the current one, and none if that is unknown.
    pub fn earlier_trees(&self) -> Vec<PathBuf> {
        let Ok(current) = fs::read_link(self.link()) else {
            return Vec::new();
        };
        let trees = children(self.folder.join("snapshots")).map(|folder| folder.join("tree"));
        trees
            .filter(|tree| *tree != self.folder.join(&current))
            .collect()
    }

    /// Replaces the current snapshot's `about`, when its files stay the same.
    pub fn update_current(&self, about: &About) -> io::Result<()> {
        ABOUT.write_json(&self.current_about(), about)?;
        self.renew_link()?;
        self.remember(about)
    }

    /// Has the readers look again, since the link is all that they watch.
    pub fn renew_link(&self) -> io::Result<()> {
        self.point_to(&fs::read_link(self.link())?)
    }

    /// Gives an inventory to a current snapshot that has none.
    pub fn adopt(&self, about: &About) -> io::Result<()> {
        let inventory = Inventory::take(&self.link())?;
        inventory.save_beside(&self.link())?;
        self.update_current(&About {
            inventory: Some(inventory.checksum()),
            ..about.clone()
        })
    }

    /// Writes the second copy, unless it is right.
    pub fn remember(&self, about: &About) -> io::Result<()> {
        let stored = ABOUT.read_json::<About>(&self.second_about);
        if stored.is_ok_and(|stored| stored.as_ref() == Some(about)) {
            return Ok(());
        }
        disk::create_private_dir(&self.second_about.with_file_name(""))?;
        ABOUT.write_json(&self.second_about, about)
    }

    /// Makes room by removing all but the current snapshot. The one before it was kept for renders that had begun.
    pub fn start_draft(&self) -> io::Result<Draft> {
        let all = self.folder.join("snapshots");
        disk::create_private_dir(&all)?;
        match fs::read_link(self.link()) {
            Ok(current) => remove_all_but(&all, &self.folder.join(current))?,
            Err(error) if error.kind() == ErrorKind::NotFound => remove_all_but(&all, &all)?,
            // A file has taken the link's place, so any snapshot may be the current one. The swap replaces it.
            Err(_) if self.link().symlink_metadata()?.is_file() => {}
            Err(error) => return Err(error),
        }
        let name = hex::encode(disk::random::<8>());
        let draft = Draft {
            folder: all.join(&name),
            name,
        };
        disk::create_private_dir(&draft.tree())?;
        Ok(draft)
    }

    pub fn discard(&self, draft: Draft) {
        // One that stays goes when the next is started.
        let _ = fs::remove_dir_all(draft.folder);
    }

    /// `inventory` is that of the draft.
    pub fn swap_in(&self, draft: Draft, about: &About, inventory: &Inventory) -> io::Result<()> {
        let about = About {
            inventory: Some(inventory.checksum()),
            ..about.clone()
        };
        disk::hand_over(&draft.tree(), &self.folder.metadata()?)?;
        inventory.save_beside(&draft.tree())?;
        ABOUT.write_json(&draft.folder.join("about"), &about)?;
        self.point_to(format!("snapshots/{}/tree", draft.name).as_ref())?;
        self.remember(&about)
    }

    fn point_to(&self, tree: &Path) -> io::Result<()> {
        let next = self.folder.join(".next");
        let _ = fs::remove_file(&next);
        symlink(tree, &next)?;
        fs::rename(next, self.link())?;
        disk::sync(&self.folder)
    }

    fn current_about(&self) -> PathBuf {
        self.link().join("../about")
    }
}

/// Removes each snapshot in `all` that does not hold the path `kept`.
fn remove_all_but(all: &Path, kept: &Path) -> io::Result<()> {
    for folder in children(all).filter(|folder| !kept.starts_with(folder)) {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_cannot_be_read_costs_no_snapshot() {
        let state_dir = tempfile::tempdir().unwrap();
        let snapshots = Snapshots::of(state_dir.path(), "fleet");
        let draft = snapshots.start_draft().unwrap();
        let tree = draft.tree();
        let inventory = Inventory::take(&tree).unwrap();
        snapshots
            .swap_in(draft, &About::default(), &inventory)
            .unwrap();

        fs::remove_file(snapshots.link()).unwrap();
        fs::create_dir(snapshots.link()).unwrap();
        assert!(snapshots.start_draft().is_err());
        fs::remove_dir(snapshots.link()).unwrap();
        fs::write(snapshots.link(), "").unwrap();
        snapshots.start_draft().unwrap();
        assert!(tree.exists());

        fs::remove_file(snapshots.link()).unwrap();
        snapshots.start_draft().unwrap();
        assert!(!tree.exists());
    }
}
