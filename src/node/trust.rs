//! Which paths the root part may follow.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::diagnostic::Diagnostic;
use crate::disk::Way;

const STICKY: u32 = 0o1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The daemon is another user, who must not be able to choose what root runs or opens.
    RootOnly,
    /// The daemon is root as well, so there is nothing to keep from it.
    Anything,
}

impl Trust {
    /// Passes if only root can change the file or folder, and the way to it. One that is absent passes if only root
    /// could create it, or if it would lie in a folder such as `/tmp`: ask again once it is there.
    pub fn check(self, path: &Path) -> Result<(), Diagnostic> {
        self.refuse(path, weak_spot(path, LastPart::Counts))
    }

    /// Checks only the way to a file that is mere data, which may itself be anybody's.
    pub fn check_way_to(self, path: &Path) -> Result<(), Diagnostic> {
        self.refuse(path, weak_spot(path, LastPart::MayBeAnyFile))
    }

    fn refuse(self, path: &Path, weak_spot: Option<PathBuf>) -> Result<(), Diagnostic> {
        let (Self::RootOnly, Some(spot)) = (self, weak_spot) else {
            return Ok(());
        };
        let spot = spot.display();
        let message = format!(
            "the node runs as root and does not use this, since another user can change {spot}"
        );
        Err(Diagnostic::new(message).in_file(path).with_remedy(format!(
            "move it to a folder of root's, or run `chown root {spot}` and `chmod go-w {spot}`"
        )))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum LastPart {
    Counts,
    MayBeAnyFile,
}

/// The first part of the way that another user can change. `path` is absolute.
fn weak_spot(path: &Path, last_part: LastPart) -> Option<PathBuf> {
    let mut unfollowed_link = None;
    for step in Way::new(Path::new(""), path) {
        let found = step.path.symlink_metadata().ok()?;
        if found.is_file() && last_part == LastPart::MayBeAnyFile {
            return None;
        }
        // In a sticky folder others can add entries, but not replace one of root's.
        let shields_entries = found.is_dir() && found.mode() & STICKY != 0 && !step.is_last;
        if found.uid() != 0 || (others_can_write(&found) && !shields_entries) {
            return Some(step.path);
        }
        unfollowed_link = found.is_symlink().then_some(step.path);
    }
    unfollowed_link
}

/// The modes of a link, and of `/dev/null`, say nothing about what they yield.
fn others_can_write(found: &Metadata) -> bool {
    let by_group = found.mode() & 0o020 != 0 && found.gid() != 0;
    let by_anyone = found.mode() & 0o002 != 0;
    (found.is_file() || found.is_dir()) && (by_group || by_anyone)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_path_is_as_weak_as_any_folder_or_link_on_the_way() {
        let root = tempfile::tempdir_in("/tmp").unwrap();
        let at = |name: &str| root.path().join(name);
        for (folder, mode, owner, group) in [
            ("own", 0o755, 0, 0),
            ("theirs", 0o755, 7, 0),
            ("group", 0o775, 0, 7),
            ("open", 0o777, 0, 0),
            ("sticky", 0o1777, 0, 0),
        ] {
            fs::create_dir(at(folder)).unwrap();
            fs::write(at(folder).join("file"), "").unwrap();
            chown(at(folder), Some(owner), Some(group)).unwrap();
            fs::set_permissions(at(folder), Permissions::from_mode(mode)).unwrap();
        }
        fs::write(at("own/given"), "").unwrap();
        chown(at("own/given"), Some(7), None).unwrap();
        symlink("../theirs/file", at("own/out")).unwrap();
        symlink("file", at("own/in")).unwrap();
        symlink(at("own/file"), at("theirs/back")).unwrap();
        symlink(at("theirs/back"), at("own/detour")).unwrap();
        symlink("loop", at("own/loop")).unwrap();
        for (path, spot) in [
            ("own/file", None),
            ("own/in", None),
            ("own/absent/file", None),
            ("sticky/file", None),
            ("sticky", Some("sticky")),
            ("own/given", Some("own/given")),
            ("own/out", Some("theirs")),
            ("own/detour", Some("theirs")),
            ("own/loop", Some("own/loop")),
            ("theirs/absent", Some("theirs")),
            ("group/file", Some("group")),
            ("open/file", Some("open")),
        ] {
            assert_eq!(
                weak_spot(&at(path), LastPart::Counts),
                spot.map(at),
                "{path}"
            );
        }
        assert!(Trust::RootOnly.check_way_to(&at("own/given")).is_ok());
        assert!(Trust::RootOnly.check_way_to(&at("own/out")).is_err());
    }
}
