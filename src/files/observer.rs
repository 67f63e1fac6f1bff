//! Looking at files in such a way that any later change to what was seen raises an event.
//! Each watch is put in place before the look that it covers.

use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::interests::{Owner, Subject};
use super::names::{join, manifest_stem, split};
use super::watcher::Watcher;
use crate::object::Diagnostic;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// What a path leads to, through any links.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder {
        linked: bool,
    },
    /// A link to `/dev/null`.
    Masked,
    Absent,
    /// A FIFO, a socket or a device.
    Special,
    Broken(Box<Diagnostic>),
}

/// In name order.
pub type Listing = Vec<(String, Kind)>;

pub struct Observer<'a> {
    pub(super) watcher: &'a mut Watcher,
    pub(super) owner: Owner,
}

impl<'a> Observer<'a> {
    pub fn new(watcher: &'a mut Watcher, owner: Owner) -> Self {
        Self { watcher, owner }
    }

    /// Ends the watches for `path` and all below it, unless they are renewed in this scan.
    pub fn forget(&mut self, path: &str) {
        self.watcher.interests.forget(&self.owner, path);
    }

    pub fn list(&mut self, folder: &str) -> io::Result<Listing> {
        self.watcher
            .watch(folder, Subject::Contents, true, &self.owner, folder);
        let entries = fs::read_dir(folder).and_then(|entries| {
            entries
                .map(|entry| entry.map(|entry| (entry.file_name(), entry.file_type())))
                .collect::<io::Result<Vec<_>>>()
        });
        match &entries {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.watcher.unreadable.insert(folder.into())
            }
            _ => self.watcher.unreadable.remove(folder),
        };
        let mut listing = Listing::new();
        for (name, file_type) in entries? {
            listing.push(match (name.into_string(), file_type) {
                (Ok(name), Ok(file_type)) if file_type.is_file() => (name, Kind::File),
                (Ok(name), file_type) => {
                    let kind = self.classify(&join(folder, &name), file_type);
                    (name, kind)
                }
                (Err(name), file_type) => {
                    let name = name.to_string_lossy().into_owned();
                    if file_type.is_ok_and(|found| found.is_file())
                        && manifest_stem(&name).is_none()
                    {
                        continue;
                    }
                    let kind = broken(&join(folder, &name), "the name is not UTF-8", "rename it");
                    (name, kind)
                }
            });
        }
        listing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
    }

    /// For a path in a folder that was listed.
    pub fn inspect(&mut self, path: &str) -> Kind {
        self.classify(
            path,
            fs::symlink_metadata(path).map(|metadata| metadata.file_type()),
        )
    }

    /// For any other path, which need not exist. `way` leads to it from `start`, a folder already tracked.
    pub fn track(&mut self, start: &str, way: &str, path: &str) -> Kind {
        self.follow(start, way, path);
        self.inspect(path)
    }

    fn classify(&mut self, path: &str, file_type: io::Result<FileType>) -> Kind {
        let linked = file_type.as_ref().is_ok_and(FileType::is_symlink);
        let target = linked.then(|| {
            let (folder, name) = split(path);
            self.follow(folder, name, path);
            fs::metadata(path)
        });
        let is_null = |device: &fs::Metadata| {
            device.file_type().is_char_device() && device.rdev() == rustix::fs::makedev(1, 3)
        };
        if target
            .as_ref()
            .is_some_and(|target| target.as_ref().is_ok_and(is_null))
        {
            return Kind::Masked;
        }
        match target.map_or(file_type, |target| Ok(target?.file_type())) {
            Ok(found) if found.is_file() => Kind::File,
            Ok(found) if found.is_dir() => Kind::Folder { linked },
            Ok(_) => Kind::Special,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                let Ok(target) = fs::read_link(path) else {
                    return Kind::Absent;
                };
                let message = format!("the link's target, {}, does not exist", target.display());
                broken(path, &message, "restore the target, or remove the link")
            }
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => link_loop(path),
            Err(error) => Kind::Broken(Box::new(unreadable(path, &error))),
        }
    }

    /// Watches every step of the way, so that a swapped link or a replaced folder anywhere is seen.
    fn follow(&mut self, start: &str, way: &str, path: &str) {
        if !self.watcher.is_engaged() {
            return;
        }
        let steps = |way: &str| -> Vec<String> {
            way.rsplit('/')
                .filter(|step| !matches!(*step, "" | "."))
                .map(Into::into)
                .collect()
        };
        let (mut folder, mut ahead) = (
            if way.starts_with('/') { "/" } else { start }.to_owned(),
            steps(way),
        );
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            let next = join(&folder, &step);
            let look = || fs::symlink_metadata(&next).ok();
            let first = look();
            if next == "/dev/null" || links > MAX_LINKS {
                return;
            }
            // Folders on the way are often busy, so their names are watched only where needed.
            if step != ".."
                && (ahead.is_empty() || !first.as_ref().is_some_and(fs::Metadata::is_dir))
            {
                let is_file = first.is_some_and(|found| found.is_file());
                self.watcher.watch(
                    &folder,
                    Subject::Name(step.into()),
                    is_file,
                    &self.owner,
                    path,
                );
            }
            match look() {
                Some(found) if found.is_symlink() => {
                    let target = fs::read_link(&next).unwrap_or_default();
                    ahead.extend(steps(&target.to_string_lossy()));
                    folder = if target.is_absolute() {
                        "/".to_owned()
                    } else {
                        folder
                    };
                    links += 1;
                }
                Some(found) if found.is_dir() => {
                    self.watcher
                        .watch(&next, Subject::Itself, false, &self.owner, path);
                    folder = next;
                }
                _ => return,
            }
        }
    }
}

fn broken(path: &str, message: &str, remedy: &str) -> Kind {
    Kind::Broken(Box::new(
        Diagnostic::new(message).in_file(path).with_remedy(remedy),
    ))
}

pub(super) fn link_loop(path: &str) -> Kind {
    broken(
        path,
        "the link leads round in a loop",
        "remove it, or list it in .trueupignore",
    )
}

pub(super) fn not_a_file(path: &str) -> Diagnostic {
    Diagnostic::new("this is not a regular file")
        .in_file(path)
        .with_remedy("remove or rename it")
}

pub(super) fn unreadable(path: &str, error: &io::Error) -> Diagnostic {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "let trueup's user read it",
        ErrorKind::NotFound => "restore it",
        _ => "check the path and its disk",
    };
    Diagnostic::new(format!("cannot be read: {error}"))
        .in_file(path)
        .with_remedy(remedy)
}
