//! Lets nothing pass from a source's snapshot that differs from its inventory.
//!
//! A file is compared as it is read, by the checksum that the reader takes anyway. The names are compared after the
//! reading and before any of it is sent on, since a file that is missing reads as an order to delete.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::disk::checksum_of;
use crate::render::ReadFailure;
use crate::render::names::below;
use crate::sources::local::watch::file_stamp::StampedFile;
use crate::sources::order::InSource;
use crate::sources::snapshots::{About, Inventory};

#[derive(Default)]
pub struct Audits {
    all: Vec<Audit>,
    requires_inventories: bool,
}

/// It lasts until the link is made anew, which a fetcher does once it has put the snapshot right.
struct Audit {
    source: String,
    link: Arc<str>,
    stamp: Option<LinkStamp>,
    /// Where the link led.
    tree: PathBuf,
    state: AuditState,
    was_looked_at: bool,
}

/// The link's inode and the time of its making.
type LinkStamp = (u64, i64, i64);

enum AuditState {
    Checking(Inventory),
    /// A release before 0.2.0 wrote it, with no inventory.
    Unchecked,
    InDoubt {
        why: Diagnostic,
        /// The directories have been scanned since.
        is_known: bool,
    },
}

impl Audits {
    /// Refuses snapshots that have no inventory. The daemon's fetchers give each one, and a command does without.
    pub fn require_inventories(&mut self) {
        self.requires_inventories = true;
    }

    pub fn keep_only(&mut self, sources: &[&InSource]) {
        let is_kept = |audit: &Audit| sources.iter().any(|source| source.link == audit.link);
        self.all.retain(is_kept);
    }

    /// Call before each scan of a source's directory. Fails if it has no snapshot to read.
    pub fn open(&mut self, source: &InSource) -> Result<About, Diagnostic> {
        loop {
            let stamp = stamp_of(&source.link);
            let about = read_about(source);
            let is_open = |audit: &Audit| audit.link == source.link && audit.stamp == stamp;
            if about.is_err() || !self.all.iter().any(is_open) {
                let audit = self.begin(source, stamp, &about);
                self.all.retain(|other| other.link != source.link);
                self.all.push(audit);
            }
            // Else the link was swapped meanwhile, and these are the notes of two snapshots.
            if stamp == stamp_of(&source.link) {
                return about;
            }
        }
    }

    fn begin(
        &self,
        source: &InSource,
        stamp: Option<LinkStamp>,
        about: &Result<About, Diagnostic>,
    ) -> Audit {
        let tree = fs::canonicalize(&*source.link).unwrap_or_else(|_| PathBuf::from(&*source.link));
        let in_doubt = |why| AuditState::InDoubt {
            why,
            is_known: true,
        };
        let state = match about.as_ref().map(|about| about.inventory) {
            Err(error) => in_doubt(error.clone()),
            Ok(None) if !self.requires_inventories => AuditState::Unchecked,
            Ok(None) => in_doubt(Diagnostic::new(format!(
                "source {} was stored with no checksums, and is being checked",
                source.name
            ))),
            Ok(Some(expected)) => match Inventory::load_beside(&tree, expected) {
                Some(inventory) => AuditState::Checking(inventory),
                None => in_doubt(damaged(&source.name, "its checksums cannot be read")),
            },
        };
        Audit {
            source: source.name.clone(),
            link: source.link.clone(),
            stamp,
            tree,
            state,
            was_looked_at: true,
        }
    }

    /// Why nothing of the source may be used.
    pub fn doubt(&self, source: &InSource) -> Option<Diagnostic> {
        let audit = self.all.iter().find(|audit| audit.link == source.link)?;
        match &audit.state {
            AuditState::InDoubt { why, .. } => Some(why.clone()),
            AuditState::Checking(_) | AuditState::Unchecked => None,
        }
    }

    /// Notes a folder that is listed, and each name that is looked for.
    pub fn note_look(&mut self, path: &str) {
        if let Some(audit) = self.covering(path) {
            audit.was_looked_at = true;
        }
    }

    /// Passes on the outcome of a read, unless the file is not as it was written.
    pub fn check(
        &mut self,
        path: &str,
        read: Result<StampedFile, ReadFailure>,
    ) -> Result<StampedFile, ReadFailure> {
        let Some(audit) = self.covering(path) else {
            return read;
        };
        audit.was_looked_at = true;
        let AuditState::Checking(inventory) = &audit.state else {
            return read;
        };
        let expected = audit.expected(inventory, path);
        let is_right = match (&read, expected) {
            (Ok(file), _) => expected == Some(file.content.digest.short()),
            // A bad sector, or else a file that is too large to be read.
            (Err(ReadFailure::Failed(_)), Some(expected)) => File::open(path)
                .and_then(checksum_of)
                .is_ok_and(|found| found.short() == expected),
            (Err(_), _) => true,
        };
        if is_right {
            return read;
        }
        let name = audit.inside(path).unwrap_or(path);
        audit.raise_doubt(&format!("{name} is not as it was fetched"));
        Err(ReadFailure::Busy(path.into()))
    }

    /// Call before what was read is sent on. If it returns true, the directories must be scanned again first.
    pub fn find_damage(&mut self) -> bool {
        let mut has_found = false;
        for audit in &mut self.all {
            let was_looked_at = std::mem::take(&mut audit.was_looked_at);
            if let AuditState::Checking(inventory) = &audit.state
                && was_looked_at
                && !inventory.has_shape_of(&audit.tree)
            {
                audit.raise_doubt("a file is missing, or is there that was not fetched");
            }
            if let AuditState::InDoubt { is_known, .. } = &mut audit.state {
                has_found |= !*is_known;
                *is_known = true;
            }
        }
        has_found
    }

    pub fn covers(&self, path: &str) -> bool {
        self.all.iter().any(|audit| audit.inside(path).is_some())
    }

    fn covering(&mut self, path: &str) -> Option<&mut Audit> {
        let mut all = self.all.iter_mut();
        all.find(|audit| audit.inside(path).is_some())
    }
}

impl Audit {
    /// kustomize's inputs are named by their real paths.
    fn inside<'p>(&self, path: &'p str) -> Option<&'p str> {
        below(path, &self.link).or_else(|| below(path, self.tree.to_str()?))
    }

    fn expected(&self, inventory: &Inventory, path: &str) -> Option<u64> {
        let through_links = || {
            let real = fs::canonicalize(path).ok()?;
            inventory.content_of(real.strip_prefix(&self.tree).ok()?)
        };
        let direct = inventory.content_of(Path::new(self.inside(path)?));
        direct.or_else(through_links)
    }

    /// If a swap is the cause, the scan that follows opens the new snapshot and ends this audit.
    fn raise_doubt(&mut self, cause: &str) {
        self.state = AuditState::InDoubt {
            why: damaged(&self.source, cause),
            is_known: false,
        };
    }
}

fn stamp_of(link: &str) -> Option<LinkStamp> {
    let found = fs::symlink_metadata(link).ok()?;
    Some((found.ino(), found.ctime(), found.ctime_nsec()))
}

fn read_about(source: &InSource) -> Result<About, Diagnostic> {
    let name = &source.name;
    match source.snapshots.current() {
        Ok(Some(about)) => Ok(about),
        Ok(None) if stamp_of(&source.link).is_some() => Err(damaged(name, "its notes are gone")),
        Ok(None) => Err(
            Diagnostic::new(format!("source {name} has not been fetched yet")).with_remedy(
                "`trueup run` and `trueup apply` fetch it, and the status says if that fails",
            ),
        ),
        Err(error) => Err(damaged(name, &error.to_string())),
    }
}

fn damaged(source: &str, cause: &str) -> Diagnostic {
    Diagnostic::new(format!("source {source} is damaged on this node: {cause}")).with_remedy(
        "`trueup run` and `trueup apply` fetch it again, and the status says if that fails; check the disk",
    )
}
