//! One inotify instance, read on the thread that reads the files. A reader can therefore take in all
//! events up to now, and so knows whether what it has just read was being written.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags as Seen, WatchFlags as Watch};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::activity::Activity;
use super::burst::{Burst, Change, Spot};
use super::interests::{Interests, Owner, Subject};
use super::names;

/// For a file that was being written, in case no event tells of its end.
const RECHECK: Duration = Duration::from_millis(250);
/// `truncate` and `utimes` look like writes, and no close follows them.
const ABANDONED: Duration = Duration::from_secs(600);

/// By default it watches nothing, which suits a single reading.
#[derive(Default)]
pub struct Watcher {
    inotify: Option<Arc<AsyncFd<OwnedFd>>>,
    /// Why events cannot be relied on.
    trouble: Option<Errno>,
    pub(super) interests: Interests,
    burst: Burst,
    activity: Activity,
    overflowed: bool,
    writing: HashMap<Spot, Instant>,
    last_moved: Option<(u32, Spot)>,
    /// Paths whose writers were seen to finish in this round.
    pub(super) announced: HashSet<Arc<str>>,
    /// Short hashes of path and content, for files that are loaded again on every scan.
    pub(super) loaded: HashMap<u64, u64>,
    pub filled: super::Filled,
    /// Folders that could not be listed.
    pub(super) unreadable: HashSet<Box<str>>,
    rechecks: BTreeSet<(Owner, Arc<str>)>,
    recheck_at: Option<Instant>,
}

impl Watcher {
    /// Call within a runtime and before each full scan, which is what puts watches in place.
    pub fn engage(&mut self) {
        self.trouble = None;
        if self.inotify.is_none() {
            let registered = |fd| {
                register(fd, Interest::READABLE)
                    .map_err(|e| Errno::from_io_error(&e).unwrap_or(Errno::IO))
            };
            match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).and_then(registered) {
                Ok(inotify) => self.inotify = Some(Arc::new(inotify)),
                Err(errno) => self.trouble = Some(errno),
            }
        }
    }

    /// Why changes may go unseen, and the remedy.
    pub fn trouble(&self) -> Option<(String, &'static str)> {
        Some(match self.trouble? {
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
        })
    }

    pub(super) fn is_engaged(&self) -> bool {
        self.inotify.is_some() || self.trouble.is_some()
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

    /// When [`Self::take`] should be called.
    pub fn due(&self) -> Option<Instant> {
        self.burst.due().or(self.recheck_at)
    }

    /// When [`Self::take_activity`] should be called.
    pub fn activity_due(&self) -> Option<Instant> {
        self.activity.due(Instant::now())
    }

    /// Those in whose folders any file has been written, moved or removed.
    pub fn take_activity(&mut self) -> BTreeSet<Owner> {
        let folders = self.activity.take(Instant::now());
        folders
            .into_iter()
            .flat_map(|folder| self.interests.listers(folder))
            .cloned()
            .collect()
    }

    /// The paths to look at again, or `None` for all, when events were lost.
    pub fn take(&mut self, now: Instant) -> Option<BTreeSet<(Owner, Arc<str>)>> {
        let mut changed = BTreeSet::new();
        for (descriptor, name) in self.burst.take(now) {
            changed.extend(self.interests.concerned(descriptor, &name));
        }
        self.announced = changed.iter().map(|(_, path)| path.clone()).collect();
        if self.recheck_at.take_if(|due| *due <= now).is_some() {
            changed.append(&mut self.rechecks);
        }
        (!std::mem::take(&mut self.overflowed)).then_some(changed)
    }

    /// Call after a scan. Returns whether the files have come to rest, or have been given long enough.
    pub fn conclude(&mut self) -> bool {
        self.announced = HashSet::new();
        for descriptor in self.interests.take_unwanted() {
            // It fails if the folder has gone, which ended the watch already.
            let _ = self
                .inotify
                .as_ref()
                .map(|inotify| inotify::remove_watch(inotify.get_ref(), descriptor));
            self.writing.retain(|(folder, _), _| *folder != descriptor);
        }
        self.drain();
        self.burst.conclude(Instant::now())
    }

    /// `writes` asks for writes to files as well as for names that come and go.
    pub(super) fn watch(
        &mut self,
        folder: &str,
        subject: Subject,
        writes: bool,
        owner: &Owner,
        path: &str,
    ) {
        let Some(inotify) = &self.inotify else { return };
        let mut flags = Watch::MASK_ADD | Watch::ONLYDIR | Watch::MOVE_SELF | Watch::DELETE_SELF;
        if subject != Subject::Itself {
            flags |=
                Watch::CREATE | Watch::DELETE | Watch::MOVE | Watch::ATTRIB | Watch::EXCL_UNLINK;
        }
        if writes {
            flags |= Watch::MODIFY | Watch::CLOSE_WRITE;
        }
        match inotify::add_watch(inotify.get_ref(), folder, flags) {
            Ok(descriptor) => self.interests.add(descriptor, subject, owner, path),
            // The scan meets these too, and reports them where they matter.
            Err(
                Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG,
            ) => {}
            Err(errno) => self.trouble = Some(errno),
        }
    }

    pub(super) fn recheck(&mut self, owner: &Owner, path: &str) {
        self.rechecks.insert((owner.clone(), path.into()));
        self.recheck_at
            .get_or_insert_with(|| Instant::now() + RECHECK);
    }

    /// Whether a write to the file was seen, and no close after it.
    pub(super) fn is_writing(&self, path: &str) -> bool {
        self.writing.iter().any(|((descriptor, name), latest)| {
            let concerned = self.interests.concerned(*descriptor, name);
            latest.elapsed() < ABANDONED && concerned.iter().any(|(_, other)| **other == *path)
        })
    }

    pub(super) fn drain(&mut self) {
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
        let (descriptor, name, now) = (spot.0, &*spot.1, Instant::now());
        if seen.contains(Seen::QUEUE_OVERFLOW) {
            self.overflowed = true;
            self.writing.clear();
            return self.burst.note(spot, Change::Folder, now);
        }
        if !seen.contains(Seen::ATTRIB) && self.interests.is_listed(descriptor) {
            self.activity.note(descriptor, name);
        }
        if seen.contains(Seen::MODIFY) {
            // Only the first write is news, so a slow copy delays nothing else.
            if self.writing.insert(spot.clone(), now).is_some() {
                return;
            }
        } else if !seen.contains(Seen::ATTRIB) {
            self.writing.remove(&spot);
        }
        let named = self.interests.is_named(descriptor, name);
        let steers = names::steers_folder(name) || name == ".helmignore";
        let listed = self.interests.is_listed(descriptor) && (steers || !names::is_clutter(name));
        if !named && !listed && !name.is_empty() {
            return;
        }
        let folder = seen.contains(Seen::ISDIR) || name.is_empty();
        if folder && !self.matters_for_folder(&spot, seen) {
            return;
        }
        let change = if !(folder || named || steers || names::manifest_stem(name).is_some()) {
            Change::Minor
        } else if seen.intersects(Seen::DELETE | Seen::MOVED_FROM | Seen::MODIFY) {
            Change::Begun
        } else if folder {
            Change::Folder
        } else if seen.contains(Seen::CREATE) || self.writing.contains_key(&spot) {
            Change::Begun
        } else {
            Change::Finished
        };
        if seen.contains(Seen::MOVED_FROM) {
            self.last_moved = Some((cookie, spot.clone()));
        } else if let Some((_, from)) = self.last_moved.take_if(|(moved, _)| *moved == cookie)
            && change != Change::Minor
        {
            // A plain rename: nothing is on its way back to the old name.
            self.burst.settle(&from);
        }
        self.burst.note(spot, change, now);
    }

    /// `rsync -a` sets the times of every folder that it passes, which is no reason to read them all.
    fn matters_for_folder(&self, (descriptor, name): &Spot, seen: Seen) -> bool {
        let concerned = self.interests.concerned(*descriptor, name);
        let access_changed = |path: &str| {
            self.unreadable.contains(path)
                || access(path, Access::READ_OK | Access::EXEC_OK).is_err()
        };
        concerned.iter().any(|(_, path)| {
            !seen.contains(Seen::ATTRIB) || !name.is_empty() && access_changed(path)
        })
    }
}

pub(super) fn register(fd: OwnedFd, interest: Interest) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
    #[expect(unsafe_code)]
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
