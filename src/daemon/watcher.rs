//! Notices changes to a few paths, any of which may be absent, replaced, or reached through links.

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
    /// Whether the latest event left a file open for writing.
    events: watch::Receiver<bool>,
}

impl ConfigWatcher {
    pub fn new() -> Self {
        let (interests, wanted) = watch::channel(BTreeSet::new());
        let (sender, events) = watch::channel(false);
        let handle = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() && !concerns(&wanted.borrow(), &event) => {}
            event => drop(sender.send_replace(event.is_ok_and(|event| leaves_open(event.kind)))),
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
        let mut interests = BTreeSet::new();
        for path in paths {
            let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
            entries.for_each(|entry| trace(&entry.path(), MOST_LINKS, &mut interests));
            trace(&path, MOST_LINKS, &mut interests);
        }
        let nearest_folder =
            |path: &PathBuf| Some(path.ancestors().skip(1).find(|it| it.is_dir())?.to_owned());
        let themselves = interests
            .iter()
            .filter(|path| path.is_dir() && !path.is_symlink())
            .cloned();
        let folders = interests
            .iter()
            .filter_map(nearest_folder)
            .chain(themselves)
            .collect();
        self.interests.send_replace(interests);
        for old in std::mem::replace(&mut self.folders, folders) {
            let _ = inotify.unwatch(&old);
        }
        let watches = self
            .folders
            .iter()
            .map(|folder| inotify.watch(folder, RecursiveMode::NonRecursive));
        self.polling = watches.filter(Result::is_err).count() > 0;
    }

    /// Ends when a burst of changes is over, and after `resync` in any case.
    pub async fn changed(&mut self, resync: Duration) {
        let due = Instant::now()
            + if self.polling {
                POLL.min(resync)
            } else {
                resync
            };
        if !matches!(timeout_at(due, self.events.changed()).await, Ok(Ok(()))) {
            return sleep_until(due).await;
        }
        let burst = async {
            loop {
                let quiet = if *self.events.borrow_and_update() {
                    OPEN_FILE
                } else {
                    QUIET
                };
                let Ok(Ok(())) = timeout(quiet, self.events.changed()).await else {
                    break;
                };
            }
        };
        let _ = timeout(LONGEST_BURST, burst).await;
    }
}

/// Adds each link on the way to `path`, and where it ends, spelt without links as events name them.
fn trace(path: &Path, links_left: u8, interests: &mut BTreeSet<PathBuf>) {
    let (mut walked, mut rest) = (PathBuf::new(), path.components());
    while let Some(part) = rest.next() {
        if part == Component::ParentDir {
            walked.pop();
            continue;
        }
        let step = walked.join(part);
        if let (Ok(target), 1..) = (step.read_link(), links_left) {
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

fn leaves_open(kind: EventKind) -> bool {
    matches!(
        kind,
        EventKind::Modify(ModifyKind::Data(_)) | EventKind::Create(CreateKind::File)
    )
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
            ["etc", "one", "two"]
                .iter()
                .for_each(|name| fs::create_dir(at(name)).unwrap());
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
