//! Notices changes to a few paths, any of which may be absent, replaced, or reached through links.
//! The only user of `notify`.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

/// Outlasts an editor's moving the file away and writing it anew.
const QUIET: Duration = Duration::from_millis(100);
/// How long a file that was written to and not closed is waited for.
const OPEN_FILE: Duration = Duration::from_secs(3);
const LONGEST_BURST: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(2);
const MOST_LINKS: u8 = 8;

pub struct ConfigWatcher {
    inotify: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    /// Some folder is not watched.
    polling: bool,
    interests: watch::Sender<BTreeSet<PathBuf>>,
    events: watch::Receiver<LastEvent>,
}

#[derive(Clone, Copy)]
enum LastEvent {
    /// A file was created or written to, and is not closed yet.
    LeftOpen,
    Complete,
}

impl ConfigWatcher {
    pub fn new() -> Self {
        let (interests, wanted) = watch::channel(BTreeSet::new());
        let (sender, events) = watch::channel(LastEvent::Complete);
        let handle = move |event: notify::Result<Event>| {
            let last = match event {
                Ok(event) if event.need_rescan() || concerns(&wanted.borrow(), &event) => {
                    classify(event.kind)
                }
                Ok(_) => return,
                // Events may have been lost, so the config is read again.
                Err(_) => LastEvent::Complete,
            };
            sender.send_replace(last);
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
            events,
        }
    }

    /// To be called after every change, since a watch follows the inode and not the name.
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
        let due = Instant::now() + interval;
        match timeout_at(due, self.events.changed()).await {
            Ok(Ok(())) => {
                let _ = timeout(LONGEST_BURST, self.end_of_burst()).await;
            }
            // Without inotify the sender is gone, and `changed` fails at once.
            _ => sleep_until(due).await,
        }
    }

    async fn end_of_burst(&mut self) {
        loop {
            let quiet = match *self.events.borrow_and_update() {
                LastEvent::LeftOpen => OPEN_FILE,
                LastEvent::Complete => QUIET,
            };
            let Ok(Ok(())) = timeout(quiet, self.events.changed()).await else {
                return;
            };
        }
    }
}

/// The paths, the entries of those that are folders, and every link on the way to any of them.
fn interests_of(paths: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mut interests = BTreeSet::new();
    for path in paths {
        trace(path, MOST_LINKS, &mut interests);
        if let Ok(entries) = std::fs::read_dir(path) {
            for entry in entries.flatten() {
                trace(&entry.path(), MOST_LINKS, &mut interests);
            }
        }
    }
    interests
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

/// Adds each link on the way to `path`, and where it ends, spelt without links as events name them.
fn trace(path: &Path, links_left: u8, interests: &mut BTreeSet<PathBuf>) {
    let mut walked = PathBuf::new();
    let mut rest = path.components();
    while let Some(part) = rest.next() {
        if part == Component::ParentDir {
            walked.pop();
            continue;
        }
        let step = walked.join(part);
        if links_left > 0
            && let Ok(target) = step.read_link()
        {
            interests.insert(step);
            return trace(&walked.join(target).join(rest), links_left - 1, interests);
        }
        walked = step;
    }
    interests.insert(walked);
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

fn classify(kind: EventKind) -> LastEvent {
    match kind {
        EventKind::Modify(ModifyKind::Data(_)) | EventKind::Create(CreateKind::File) => {
            LastEvent::LeftOpen
        }
        _ => LastEvent::Complete,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    async fn notices(watcher: &mut ConfigWatcher, path: &Path, edit: impl FnOnce()) {
        watcher.follow(vec![path.into()]);
        assert!(!watcher.polling);
        watcher.events.mark_unchanged();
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
        let (mut watcher, file) = (ConfigWatcher::new(), at("etc/current/config.yaml"));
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
