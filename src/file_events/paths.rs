//! Notices changes to a few paths, any of which may be absent, replaced, or reached through links.
//! The only user of `notify`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::watch;
use tokio::time::timeout_at;

use super::burst::{Burst, EventClass, Pace};
use crate::disk::{Way, children};

/// The quiet outlasts an editor's moving the file away and writing it anew.
const PACE: Pace = Pace {
    quiet: Duration::from_millis(100),
    quiet_when_wide: Duration::from_millis(100),
    grace: Duration::from_secs(3),
    ceiling: Duration::from_secs(10),
};
const POLL: Duration = Duration::from_secs(2);

pub struct PathWatcher {
    inotify: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    /// Some folder is not watched.
    polling: bool,
    interests: watch::Sender<BTreeSet<PathBuf>>,
    /// All paths are read together, so they count as one spot.
    burst: watch::Sender<Burst<()>>,
}

impl PathWatcher {
    pub fn new() -> Self {
        let (interests, wanted) = watch::channel(BTreeSet::new());
        let burst = watch::Sender::new(Burst::new(PACE));
        let sender = burst.clone();
        let handle = move |event: notify::Result<Event>| {
            let class = match event {
                Ok(event) if event.need_rescan() || concerns(&wanted.borrow(), &event) => {
                    classify(event.kind)
                }
                Ok(_) => return,
                // Events may have been lost, so the paths are read again.
                Err(_) => EventClass::Finished,
            };
            sender.send_modify(|burst| burst.note((), class, Instant::now()));
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let inotify =
            RecommendedWatcher::new(handle, notify::Config::default().with_event_kinds(kinds))
                .inspect_err(|error| {
                    tracing::warn!("cannot watch the config, so it is polled: {error}")
                })
                .ok();
        Self {
            inotify,
            folders: BTreeSet::new(),
            polling: true,
            interests,
            burst,
        }
    }

    /// Watches these paths. Call it after every change, since a watch follows the inode and not the name.
    pub fn follow(&mut self, paths: Vec<PathBuf>) {
        let Some(inotify) = &mut self.inotify else {
            return;
        };
        let interests = interests_of(&paths);
        let folders = folders_to_watch(&interests);
        self.interests.send_replace(interests);
        for old in &self.folders {
            // A folder that is gone has lost its watch already.
            let _ = inotify.unwatch(old);
        }
        self.polling = false;
        for folder in &folders {
            let watched = inotify.watch(folder, RecursiveMode::NonRecursive);
            self.polling |= watched.is_err();
        }
        self.folders = folders;
    }

    /// Ends when a burst of changes is over, and after `resync` in any case.
    pub async fn changed(&mut self, resync: Duration) {
        let interval = if self.polling {
            POLL.min(resync)
        } else {
            resync
        };
        let next_poll = Instant::now() + interval;
        let mut burst = self.burst.subscribe();
        loop {
            let due = burst.borrow_and_update().due().unwrap_or(next_poll);
            if timeout_at(due.into(), burst.changed()).await.is_err() || due <= Instant::now() {
                break;
            }
        }
        self.burst.send_replace(Burst::new(PACE));
    }
}

/// The paths, the entries of those that are folders, and every link on the way to any of them.
fn interests_of(paths: &[PathBuf]) -> BTreeSet<PathBuf> {
    let with_entries = paths
        .iter()
        .flat_map(|path| children(path).chain([path.clone()]));
    let steps = with_entries.flat_map(|path| Way::new(Path::new(""), &path));
    let ends_and_links = steps.filter(|step| step.is_last || step.path.is_symlink());
    ends_and_links.map(|step| step.path).collect()
}

/// A path that is absent shows up in the nearest folder above it that exists.
fn folders_to_watch(interests: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for path in interests {
        if let Some(nearest) = path.ancestors().skip(1).find(|above| above.is_dir()) {
            folders.insert(nearest.to_owned());
        }
        if path.is_dir() && !path.is_symlink() {
            folders.insert(path.clone());
        }
    }
    folders
}

fn concerns(interests: &BTreeSet<PathBuf>, event: &Event) -> bool {
    let read =
        matches!(event.kind, EventKind::Access(how) if how != AccessKind::Close(AccessMode::Write));
    let touches = |path: &PathBuf| {
        interests
            .iter()
            .any(|wanted| wanted.starts_with(path) || path.parent() == Some(wanted.as_path()))
    };
    !read && event.paths.iter().any(touches)
}

fn classify(kind: EventKind) -> EventClass {
    match kind {
        EventKind::Modify(ModifyKind::Data(_)) | EventKind::Create(CreateKind::File) => {
            EventClass::Begun
        }
        _ => EventClass::Finished,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use tokio::time::timeout;

    use super::*;

    async fn notices(watcher: &mut PathWatcher, path: &Path, edit: impl FnOnce()) {
        watcher.follow(vec![path.into()]);
        assert!(!watcher.polling);
        watcher.burst.send_replace(Burst::new(PACE));
        edit();
        timeout(
            Duration::from_secs(30),
            watcher.changed(Duration::from_secs(3600)),
        )
        .await
        .unwrap();
    }

    #[tokio::test]
    async fn a_late_folder_a_swapped_link_and_an_edit_behind_it_are_each_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let (mut watcher, file) = (PathWatcher::new(), at("etc/current/config.yaml"));
        notices(&mut watcher, &file, || {
            for name in ["etc", "one", "two"] {
                fs::create_dir(at(name)).unwrap();
            }
            symlink("../one", at("etc/current")).unwrap();
            symlink("../two", at("etc/next")).unwrap();
        })
        .await;
        notices(&mut watcher, &file, || {
            fs::write(at("one/config.yaml"), "a").unwrap()
        })
        .await;
        notices(&mut watcher, &file, || {
            fs::rename(at("etc/next"), at("etc/current")).unwrap()
        })
        .await;
        notices(&mut watcher, &file, || {
            fs::write(at("two/config.yaml"), "b").unwrap()
        })
        .await;
    }
}
