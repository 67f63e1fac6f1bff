//! Looking at files in such a way that any later change to what was seen raises an event.
//! Each watch is put in place before the look that it covers.

use std::collections::HashMap;
use std::fs::{self, FileType, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::diagnostic::Diagnostic;
use crate::disk::Way;
use crate::object::Checksum;
use crate::render::names::{join, manifest_stem, split};
use crate::render::{FileContent, Listing, OpenFile, PathKind, ReadFailure, unreadable};
use crate::sources::local::guard::audit::Audits;
use crate::sources::local::guard::had_content::HadContent;
use crate::sources::local::watch::file_stamp::{FileStamp, StampedFile, Turn};
use crate::sources::local::watch::interests::WatchOwner;
use crate::sources::local::watch::watcher::{FileWatcher, WatchTarget};
use crate::sources::local::watch::writer::{Writer, writer_of};

/// How long a file must lie still when neither an event nor the kernel tells whether its writer is done.
const REST: Duration = Duration::from_millis(150);
const MAX_REMEMBERED: usize = 50_000;

/// What all observers share.
pub struct FileAccess {
    pub watcher: FileWatcher,
    pub had_content: HadContent,
    pub audits: Audits,
    /// The turn of a resync. At any other time, a file that is looked at is read.
    pub resync: Option<Turn>,
    /// Short hashes of path and content, for files that are loaded again on every scan.
    loaded: HashMap<u64, u64>,
}

impl FileAccess {
    pub fn new(had_content: HadContent) -> Self {
        Self {
            watcher: FileWatcher::default(),
            had_content,
            audits: Audits::default(),
            resync: None,
            loaded: HashMap::new(),
        }
    }

    pub fn observer(&mut self, owner: WatchOwner) -> Observer<'_> {
        Observer {
            watcher: &mut self.watcher,
            had_content: &mut self.had_content,
            audits: &mut self.audits,
            resync: self.resync,
            loaded: &mut self.loaded,
            owner,
        }
    }
}

pub struct Observer<'a> {
    watcher: &'a mut FileWatcher,
    had_content: &'a mut HadContent,
    audits: &'a mut Audits,
    resync: Option<Turn>,
    loaded: &'a mut HashMap<u64, u64>,
    owner: WatchOwner,
}

impl Observer<'_> {
    pub fn had_content(&mut self) -> &mut HadContent {
        self.had_content
    }

    pub fn audits(&mut self) -> &mut Audits {
        self.audits
    }

    /// Ends the watches for `path` and all below it, unless they are renewed in this scan.
    pub fn forget(&mut self, path: &str) {
        self.watcher.forget(&self.owner, path);
    }

    pub fn forget_all(&mut self) {
        self.forget("");
    }

    pub fn list(&mut self, folder: &str) -> io::Result<Listing> {
        self.audits.note_look(folder);
        self.watcher
            .watch(folder, WatchTarget::Contents, &self.owner, folder);
        let entries = fs::read_dir(folder).and_then(|entries| {
            entries
                .map(|entry| entry.map(|entry| (entry.file_name(), entry.file_type())))
                .collect::<io::Result<Vec<_>>>()
        });
        self.watcher.note_listing(folder, entries.as_ref().err());
        let mut listing = Listing::new();
        for (name, file_type) in entries? {
            let is_file = file_type.as_ref().is_ok_and(FileType::is_file);
            match name.into_string() {
                Ok(name) if is_file => listing.push((name, PathKind::File)),
                Ok(name) => {
                    let kind = self.classify(&join(folder, &name), file_type);
                    listing.push((name, kind));
                }
                Err(name) => {
                    let name = name.to_string_lossy().into_owned();
                    if !is_file || manifest_stem(&name).is_some() {
                        let kind =
                            broken(&join(folder, &name), "the name is not UTF-8", "rename it");
                        listing.push((name, kind));
                    }
                }
            }
        }
        listing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
    }

    /// The failure of a folder that could not be listed. One that has just gone may be in the middle of being replaced.
    pub fn listing_failure(&mut self, folder: &str, error: &io::Error) -> ReadFailure {
        if error.kind() != ErrorKind::NotFound {
            return unreadable(folder, error).into();
        }
        self.look_again(folder)
    }

    /// Asks for another look at a path that has changed while it was read.
    pub fn look_again(&mut self, path: &str) -> ReadFailure {
        self.watcher.recheck(&self.owner, path);
        ReadFailure::Busy(path.into())
    }

    /// The kind of a path in a folder that was listed.
    pub fn inspect(&mut self, path: &str) -> PathKind {
        self.audits.note_look(path);
        let file_type = fs::symlink_metadata(path).map(|metadata| metadata.file_type());
        self.classify(path, file_type)
    }

    /// The kind of any other path, which need not exist. `way` leads to it from `start`, a folder already tracked.
    pub fn track(&mut self, start: &str, way: &str, path: &str) -> PathKind {
        self.watch_way(start, way, path);
        self.inspect(path)
    }

    /// Whether the file, which had this stamp when it was read, need not be read now.
    pub fn may_skip(&self, path: &str, stamp: FileStamp) -> bool {
        let current = || FileStamp::of(&fs::metadata(path).ok()?, SystemTime::now());
        self.resync.is_some_and(|turn| !turn.includes(stamp))
            && !self.watcher.is_writing(path)
            && current() == Some(stamp)
    }

    /// Whether this file of a source should be read later, so that changes elsewhere are read first.
    pub fn must_give_way(&mut self, path: &str) -> bool {
        self.audits.covers(path) && self.watcher.is_kept_waiting()
    }

    /// Fails as busy while someone writes the file, and if it is not as its snapshot was written. Content with the
    /// `known` digest is taken as complete.
    pub fn read(&mut self, path: &str, known: Option<u64>) -> Result<StampedFile, ReadFailure> {
        let read = self.read_at_rest(path, known);
        let read = self.audits.check(path, read);
        if let Err(ReadFailure::Busy(_)) = read {
            self.watcher.recheck(&self.owner, path);
        }
        read
    }

    /// Works as [`Self::read`], for callers that keep no digest.
    pub fn load(&mut self, path: &str) -> Result<FileContent, ReadFailure> {
        let key = Checksum::of(path).short();
        let file = self.read(path, self.loaded.get(&key).copied())?.content;
        // Paths come and go over the years. To forget one costs only a second look for its writer.
        if self.loaded.len() >= MAX_REMEMBERED {
            self.loaded.clear();
        }
        self.loaded.insert(key, file.digest.short());
        Ok(file)
    }

    fn read_at_rest(&mut self, path: &str, known: Option<u64>) -> Result<StampedFile, ReadFailure> {
        let file = OpenFile::open(path)?;
        let stamp = FileStamp::of(&file.metadata, SystemTime::now());
        if self.watcher.is_writing(path) && writer_of(&file.handle) != Writer::Absent {
            return Err(ReadFailure::Busy(path.into()));
        }
        let content = file.read()?;
        if known == Some(content.digest.short()) {
            return Ok(StampedFile { content, stamp });
        }
        let writer = writer_of(&file.handle);
        if writer == Writer::Unknown
            && self.watcher.is_engaged()
            && !self.watcher.saw_finished(path)
        {
            std::thread::sleep(time_until_at_rest(&file.metadata));
        }
        self.watcher.drain();
        let is_being_written = match writer {
            Writer::Absent => false,
            Writer::Present => true,
            Writer::Unknown => self.watcher.is_writing(path),
        };
        if is_being_written || has_changed_since_opened(&file) {
            return Err(ReadFailure::Busy(path.into()));
        }
        Ok(StampedFile { content, stamp })
    }

    /// `file_type` is that of the path itself, with no link followed.
    fn classify(&mut self, path: &str, mut file_type: io::Result<FileType>) -> PathKind {
        let linked = file_type.as_ref().is_ok_and(FileType::is_symlink);
        if linked {
            let (folder, name) = split(path);
            self.watch_way(folder, name, path);
            let target = fs::metadata(path);
            if target.as_ref().is_ok_and(is_dev_null) {
                return PathKind::Masked;
            }
            file_type = target.map(|target| target.file_type());
        }
        match file_type {
            Ok(found) if found.is_file() => PathKind::File,
            Ok(found) if found.is_dir() => PathKind::Folder { linked },
            Ok(_) => PathKind::Special,
            Err(error) => classify_error(path, &error),
        }
    }

    /// Watches every step of the way, so that a swapped link or a replaced folder anywhere is seen.
    fn watch_way(&mut self, start: &str, way: &str, path: &str) {
        if !self.watcher.is_engaged() {
            return;
        }
        for step in Way::new(Path::new(start), Path::new(way)) {
            let next = step.path.to_string_lossy();
            if next == "/dev/null" {
                return;
            }
            let look = || step.path.symlink_metadata().ok();
            let before_watch = look();
            // Folders on the way, such as /tmp, are often busy. One that is only passed through reports its own move.
            let is_passed_through =
                !step.is_last && before_watch.as_ref().is_some_and(Metadata::is_dir);
            if !is_passed_through {
                let (folder, name) = split(&next);
                let target = if before_watch.is_some_and(|found| found.is_file()) {
                    WatchTarget::File(name)
                } else {
                    WatchTarget::Name(name)
                };
                self.watcher.watch(folder, target, &self.owner, path);
            }
            match look() {
                Some(found) if found.is_dir() => {
                    self.watcher
                        .watch(&next, WatchTarget::Itself, &self.owner, path);
                }
                Some(found) if found.is_symlink() => {}
                _ => return,
            }
        }
    }
}

fn time_until_at_rest(metadata: &Metadata) -> Duration {
    let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let age = (SystemTime::UNIX_EPOCH + since_epoch).elapsed();
    age.map_or(Duration::ZERO, |age| REST.saturating_sub(age))
}

fn has_changed_since_opened(file: &OpenFile) -> bool {
    let stamp = |metadata: &Metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
    let now = file.handle.metadata();
    now.is_ok_and(|now| stamp(&now) != stamp(&file.metadata))
}

fn is_dev_null(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == rustix::fs::makedev(1, 3)
}

fn classify_error(path: &str, error: &io::Error) -> PathKind {
    if error.raw_os_error() == Some(libc::ELOOP) {
        return link_loop(path);
    }
    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
        return PathKind::Broken(Box::new(unreadable(path, error)));
    }
    let Ok(target) = fs::read_link(path) else {
        return PathKind::Absent;
    };
    let message = format!("the link's target, {}, does not exist", target.display());
    broken(path, &message, "restore the target, or remove the link")
}

fn broken(path: &str, message: &str, remedy: &str) -> PathKind {
    PathKind::Broken(Box::new(
        Diagnostic::new(message).in_file(path).with_remedy(remedy),
    ))
}

pub fn link_loop(path: &str) -> PathKind {
    broken(
        path,
        "the link leads round in a loop",
        "remove it, or list it in .trueupignore",
    )
}
