//! One inotify instance, read on the thread that reads the files. A reader can therefore take in all
//! events up to now, and so knows whether what it has just read was being written.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags as Seen, WatchFlags as Watch};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::activity::FolderActivity;
use super::interests::{ChangedPaths, Concern, Descriptor, Interests, WatchOwner};
use crate::diagnostic::Diagnostic;
use crate::file_events::{Burst, EventClass, Pace};
use crate::render::names;

const PACE: Pace = Pace {
    quiet: Duration::from_millis(2),
    quiet_when_wide: Duration::from_millis(25),
    grace: Duration::from_millis(200),
    ceiling: Duration::from_millis(500),
};
/// The time until another look at a file that was being written, in case no event tells of its end.
const RECHECK: Duration = Duration::from_millis(250);
/// `truncate` and `utimes` look like writes, and no close follows them.
const ABANDONED: Duration = Duration::from_secs(600);
/// How long a reading goes on although other files have changed.
const PATIENCE: Duration = Duration::from_millis(200);

/// A name in a watched folder. An empty name is the folder itself.
type Spot = (Descriptor, Box<str>);

impl Default for Burst<Spot> {
    fn default() -> Self {
        Self::new(PACE)
    }
}

/// What to watch in a folder.
#[derive(Clone, Copy)]
pub enum WatchTarget<'a> {
    /// Whether the folder itself moves or goes.
    Itself,
    /// Every name that comes or goes, and every write.
    Contents,
    /// One name's coming and going.
    Name(&'a str),
    /// The same, and writes to it.
    File(&'a str),
}

/// Until it is engaged it watches nothing, which suits a single reading.
///
/// One round is [`Self::listen`] until [`Self::due`], then [`Self::take_changes`], reading those paths, and
/// [`Self::conclude`].
#[derive(Default)]
pub struct FileWatcher {
    inotify: Option<Arc<AsyncFd<OwnedFd>>>,
    /// Why events cannot be relied on.
    error: Option<Errno>,
    interests: Interests,
    burst: Burst<Spot>,
    activity: FolderActivity,
    overflowed: bool,
    /// Files that were written to and not closed, with the time of the last write.
    writing: HashMap<Spot, Instant>,
    /// The first half of a rename, with the cookie that its second half will have.
    last_moved: Option<(u32, Spot)>,
    /// Paths whose writers were seen to finish in this round.
    finished: HashSet<Arc<str>>,
    /// Folders that we may not list.
    denied: HashSet<Box<str>>,
    rechecks: ChangedPaths,
    recheck_at: Option<Instant>,
    /// When the reading that is under way began.
    reading_since: Option<Instant>,
}

impl FileWatcher {
    /// Call within a runtime and before each full scan, which is what puts watches in place.
    pub fn engage(&mut self) {
        self.error = None;
        if self.inotify.is_none() {
            match open_inotify() {
                Ok(inotify) => self.inotify = Some(Arc::new(inotify)),
                Err(errno) => self.error = Some(errno),
            }
        }
    }

    /// The warning while changes may go unseen, so that the owner must poll.
    pub fn warning(&self) -> Option<Diagnostic> {
        let (cause, remedy) = match self.error? {
            Errno::MFILE => (
                "no inotify instance is left".into(),
                "raise fs.inotify.max_user_instances",
            ),
            Errno::NOSPC => (
                "no inotify watch is left".into(),
                "raise fs.inotify.max_user_watches",
            ),
            other => (
                format!("inotify does not work: {other}"),
                "check the kernel and any sandbox",
            ),
        };
        let message = format!("{cause}, so the manifests are polled and changes take seconds");
        Some(Diagnostic::new(message).with_remedy(remedy))
    }

    pub fn is_engaged(&self) -> bool {
        self.inotify.is_some() || self.error.is_some()
    }

    /// Ends once events have been taken in. Cancelling it loses none.
    pub async fn listen(&mut self) {
        let Some(inotify) = self.inotify.clone() else {
            return std::future::pending().await;
        };
        let Ok(mut ready) = inotify.readable().await else {
            return std::future::pending().await;
        };
        ready.clear_ready();
        self.drain();
    }

    /// Whether files are changing just now.
    pub fn is_in_burst(&self) -> bool {
        self.burst.due().is_some()
    }

    /// When [`Self::take_changes`] should be called.
    pub fn due(&self) -> Option<Instant> {
        self.burst.due().or(self.recheck_at)
    }

    /// When [`Self::take_activity`] should be called.
    pub fn activity_due(&self) -> Option<Instant> {
        self.activity.due(Instant::now())
    }

    /// The owners in whose folders any file has been written, moved or removed.
    pub fn take_activity(&mut self) -> BTreeSet<WatchOwner> {
        let folders = self.activity.take(Instant::now());
        folders
            .into_iter()
            .flat_map(|folder| self.interests.listers(folder))
            .cloned()
            .collect()
    }

    /// The paths to look at again, or `None` for all, when events were lost.
    pub fn take_changes(&mut self, now: Instant) -> Option<ChangedPaths> {
        let mut changed = BTreeSet::new();
        for (descriptor, name) in self.burst.take(now) {
            changed.extend(self.interests.concerned(descriptor, &name));
        }
        self.finished = changed.iter().map(|(_, path)| path.clone()).collect();
        if self.recheck_at.is_some_and(|due| due <= now) {
            self.recheck_at = None;
            changed.append(&mut self.rechecks);
        }
        if self.overflowed {
            self.overflowed = false;
            return None;
        }
        Some(changed)
    }

    /// Call before files are read that [`Self::is_kept_waiting`] may put off.
    pub fn begin_reading(&mut self) {
        self.reading_since = Some(Instant::now());
    }

    /// Whether a long reading is under way, and changes have come that it does not cover.
    pub fn is_kept_waiting(&mut self) -> bool {
        let is_long = |since: Instant| since.elapsed() >= PATIENCE;
        if !self.reading_since.is_some_and(is_long) {
            return false;
        }
        self.drain();
        self.burst.has_unread()
    }

    /// Call after a scan. Returns whether the files have come to rest, or have been given long enough.
    pub fn conclude(&mut self) -> bool {
        self.finished = HashSet::new();
        self.reading_since = None;
        for descriptor in self.interests.take_unwanted() {
            if let Some(inotify) = &self.inotify {
                // It fails if the folder has gone, which ended the watch already.
                let _ = inotify::remove_watch(inotify.get_ref(), descriptor);
            }
            self.writing.retain(|(folder, _), _| *folder != descriptor);
        }
        self.drain();
        self.burst.conclude(Instant::now())
    }

    /// An event for `target` in `folder` will be reported as a change to the owner's `path`.
    pub fn watch(&mut self, folder: &str, target: WatchTarget, owner: &WatchOwner, path: &str) {
        let Some(inotify) = &self.inotify else { return };
        let itself = Watch::MASK_ADD | Watch::ONLYDIR | Watch::MOVE_SELF | Watch::DELETE_SELF;
        let names = itself
            | Watch::CREATE
            | Watch::DELETE
            | Watch::MOVE
            | Watch::ATTRIB
            | Watch::EXCL_UNLINK;
        let writes = names | Watch::MODIFY | Watch::CLOSE_WRITE;
        let (concern, flags) = match target {
            WatchTarget::Itself => (Concern::Itself, itself),
            WatchTarget::Contents => (Concern::Contents, writes),
            WatchTarget::Name(name) => (Concern::Name(name.into()), names),
            WatchTarget::File(name) => (Concern::Name(name.into()), writes),
        };
        match inotify::add_watch(inotify.get_ref(), folder, flags) {
            Ok(descriptor) => self.interests.add(descriptor, concern, owner, path),
            // The scan meets these too, and reports them where they matter.
            Err(
                Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG,
            ) => {}
            Err(errno) => self.error = Some(errno),
        }
    }

    /// Drops the owner's interests in `path` and all below it. The watches end at [`Self::conclude`].
    pub fn forget(&mut self, owner: &WatchOwner, path: &str) {
        self.interests.forget(owner, path);
    }

    /// A `chmod` of a folder matters only if it ends a denial or begins one.
    pub fn note_listing(&mut self, folder: &str, error: Option<&io::Error>) {
        if error.is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.denied.insert(folder.into());
        } else {
            self.denied.remove(folder);
        }
    }

    /// Whether an event of this round told that the file's writer is done.
    pub fn saw_finished(&self, path: &str) -> bool {
        self.finished.contains(path)
    }

    /// Has the path reported as changed after a while, with or without an event.
    pub fn recheck(&mut self, owner: &WatchOwner, path: &str) {
        self.rechecks.insert((owner.clone(), path.into()));
        self.recheck_at
            .get_or_insert_with(|| Instant::now() + RECHECK);
    }

    /// Whether a write to the file was seen, and no close after it.
    pub fn is_writing(&self, path: &str) -> bool {
        self.writing.iter().any(|((descriptor, name), latest)| {
            let concerned = self.interests.concerned(*descriptor, name);
            latest.elapsed() < ABANDONED && concerned.iter().any(|(_, other)| **other == *path)
        })
    }

    /// Takes in every event up to now.
    pub fn drain(&mut self) {
        let Some(inotify) = self.inotify.clone() else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify.get_ref(), &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().unwrap_or_default().to_string_lossy();
            self.note((event.wd(), name.into()), event.events(), event.cookie());
        }
    }

    fn note(&mut self, spot: Spot, seen: Seen, cookie: u32) {
        let now = Instant::now();
        if seen.contains(Seen::QUEUE_OVERFLOW) {
            self.overflowed = true;
            self.writing.clear();
            self.burst.note(spot, EventClass::Folder, now);
            return;
        }
        if !seen.contains(Seen::ATTRIB) && self.interests.is_listed(spot.0) {
            self.activity.note(spot.0, &spot.1);
        }
        if seen.contains(Seen::MODIFY) {
            // Only the first write joins the burst, so a slow copy delays nothing else.
            let earlier_write = self.writing.insert(spot.clone(), now);
            if earlier_write.is_some() {
                return;
            }
        } else if !seen.contains(Seen::ATTRIB) {
            self.writing.remove(&spot);
        }
        let Some(class) = self.classify(&spot, seen) else {
            return;
        };
        if seen.contains(Seen::MOVED_FROM) {
            self.last_moved = Some((cookie, spot.clone()));
        } else {
            let moved_from = self.last_moved.take_if(|(moved, _)| *moved == cookie);
            // After `mv a.yaml b.yaml` nothing is on its way back to the old name. After `mv a.yaml a.old` it may be.
            if let Some((_, from)) = moved_from
                && class != EventClass::Minor
            {
                self.burst.settle(&from);
            }
        }
        self.burst.note(spot, class, now);
    }

    /// `None` for an event that concerns no one.
    fn classify(&self, spot: &Spot, seen: Seen) -> Option<EventClass> {
        let (descriptor, name) = (spot.0, &*spot.1);
        let is_named = self.interests.is_named(descriptor, name);
        let steers = names::steers_folder(name) || name == ".helmignore";
        let is_listed =
            self.interests.is_listed(descriptor) && (steers || !names::is_clutter(name));
        if !is_named && !is_listed && !name.is_empty() {
            return None;
        }
        let is_folder = seen.contains(Seen::ISDIR) || name.is_empty();
        if is_folder && !self.matters_for_folder(spot, seen) {
            return None;
        }
        let may_be_input = is_folder || is_named || steers || names::manifest_stem(name).is_some();
        Some(if !may_be_input {
            EventClass::Minor
        } else if seen.intersects(Seen::DELETE | Seen::MOVED_FROM | Seen::MODIFY) {
            EventClass::Begun
        } else if is_folder {
            EventClass::Folder
        } else if seen.contains(Seen::CREATE) || self.writing.contains_key(spot) {
            EventClass::Begun
        } else {
            EventClass::Finished
        })
    }

    /// `rsync -a` sets the times of every folder that it passes, which is no reason to read them all.
    fn matters_for_folder(&self, (descriptor, name): &Spot, seen: Seen) -> bool {
        let concerned = self.interests.concerned(*descriptor, name);
        let access_changed = |path: &str| {
            self.denied.contains(path) || access(path, Access::READ_OK | Access::EXEC_OK).is_err()
        };
        concerned.iter().any(|(_, path)| {
            !seen.contains(Seen::ATTRIB) || !name.is_empty() && access_changed(path)
        })
    }
}

fn open_inotify() -> Result<AsyncFd<OwnedFd>, Errno> {
    let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    register(fd, Interest::READABLE)
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}

pub fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
    #[expect(unsafe_code)]
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_file_that_an_editor_has_moved_away_is_read_once_it_is_back() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().to_str().unwrap();
        let file = format!("{folder}/a.yaml");
        fs::write(&file, "old").unwrap();
        let mut watcher = FileWatcher::default();
        watcher.engage();
        watcher.watch(folder, WatchTarget::Contents, &WatchOwner::AgeKey, folder);
        let soon = Instant::now() + Duration::from_millis(150);
        let mut is_read = || {
            watcher.drain();
            let changed = watcher.take_changes(soon).unwrap();
            changed.iter().any(|(_, path)| **path == file)
        };

        fs::rename(&file, format!("{file}~")).unwrap();
        assert!(!is_read());
        fs::write(&file, "new").unwrap();
        assert!(is_read());
    }
}
