//! The daemon's service. It looks at each new revision of the sources that configure, and runs one trial at a time.

mod posting;
mod trying;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use self::posting::Poster;
use super::intake::take_in;
use super::notes::{self, DaemonBook, Occasion, Retry};
use super::trial;
use crate::config::shipped::{Book, Layers, Unpacked};
use crate::config::{Source, Usable};
use crate::diagnostic::Diagnostic;
use crate::disk;
use crate::file_events::PathWatcher;
use crate::panics::blocking;
use crate::sources::proof::Offered;
use crate::status::{Board, BoxChange, Handle};
use crate::supervise::Service;
use crate::timing::doubling;

/// A power cut is no fault of a config, but this many are more likely its doing.
const MOST_STARTS: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// Puts the layers in force in the running daemon.
pub type Apply =
    Arc<dyn Fn(Layers) -> BoxFuture<'static, Result<(), Vec<Diagnostic>>> + Send + Sync>;

pub struct Courier {
    book: DaemonBook,
    /// Whether the disk has all of it.
    is_saved: bool,
    poster: Poster,
    /// When the daemon started, or the last trial ended.
    disturbed: Instant,
    /// By source, the last occasion that it has looked at.
    seen: BTreeMap<String, Occasion>,
    /// By source, why the layer of that occasion cannot be tried.
    refusals: BTreeMap<String, Vec<Diagnostic>>,
}

/// The rest of the daemon.
#[derive(Clone)]
struct Daemon {
    usable: watch::Receiver<Arc<Usable>>,
    apply: Apply,
    board: Board,
    reconciler: Handle,
}

impl Daemon {
    fn usable(&self) -> Arc<Usable> {
        self.usable.borrow().clone()
    }
}

impl Courier {
    /// Counts this start against a trial, and gives the config to start with. It comes before any service, since a
    /// config may end the daemon at once. The caller holds the state lock. Blocks.
    pub fn open(usable: Usable, board: Board) -> (Self, Usable) {
        let state_dir = &usable.own().state_dir;
        let folder = Book::folder_in(state_dir);
        let stored = DaemonBook::read(&folder);
        let is_wanted = usable.own().configuring_sources().next().is_some();
        let is_lost = is_wanted && stored.is_none() && Book::exists_in(&folder);
        let mut book = stored.unwrap_or_else(|| {
            let mut book = DaemonBook::default();
            book.notes.handover.series = u64::from_le_bytes(disk::random());
            book
        });
        notes::forget_others(&mut book, usable.own());
        if book.on_trial.is_some() {
            book.notes.trial.starts += 1;
            if book.notes.trial.starts >= MOST_STARTS {
                let cause = format!("trueup has started {MOST_STARTS} times during its trial");
                notes::undo_trial(&mut book, &cause, Retry::WithNextRevision);
            }
        }
        if book.on_trial.is_some() {
            board.begin_trial(BoxChange::Config);
        }
        let usable = (usable.with_layers(&book.in_force())).unwrap_or(usable);
        let mut courier = Self {
            book,
            is_saved: false,
            poster: Poster::new(board, is_lost),
            disturbed: Instant::now(),
            seen: BTreeMap::new(),
            refusals: BTreeMap::new(),
        };
        courier.is_saved = save(&courier.book, &usable).is_ok();
        courier.poster.start(&usable, &courier.book);
        courier
            .poster
            .notices(&usable, &courier.book, &courier.refusals);
        (courier, usable)
    }

    pub fn service(
        self,
        usable: watch::Receiver<Arc<Usable>>,
        apply: Apply,
        reconciler: Handle,
    ) -> Service {
        let daemon = Daemon {
            usable,
            apply,
            board: self.poster.board().clone(),
            reconciler,
        };
        let courier = Arc::new(Mutex::new(self));
        Service::new("config-courier", move |ready, stop| {
            let (courier, daemon) = (courier.clone(), daemon.clone());
            async move {
                ready.signal();
                let mut courier = courier.lock().await;
                stop.run_until_cancelled(courier.follow(daemon)).await;
                Ok(())
            }
        })
    }

    /// It never returns.
    async fn follow(&mut self, mut daemon: Daemon) {
        // Most boxes have no such source, and need no thread to watch one.
        let (mut watcher, mut retries) = (None::<PathWatcher>, 0);
        let mut posted = daemon.board.subscribe();
        loop {
            let usable = daemon.usable.borrow_and_update().clone();
            let config = usable.config();
            let sources = config.followed_sources().iter().filter(|it| it.configures);
            let links: Vec<_> = sources.map(|it| Offered::link(config, it)).collect();
            // A folder that the first fetch makes just as the watch begins would hide the link.
            for folder in links.iter().filter_map(|link| link.parent()) {
                let _ = disk::create_private_dir(folder);
            }
            if !links.is_empty() {
                watcher.get_or_insert_with(PathWatcher::new).follow(links);
            }
            self.catch_up(&daemon).await;
            let is_stuck = !self.is_saved || !self.refusals.is_empty() || self.awaits_link();
            retries = if is_stuck { retries + 1 } else { 0 };
            let patience = match is_stuck {
                true => doubling(FIRST_RETRY, LONGEST_RETRY, retries - 1),
                false => config.resync_interval,
            };
            let failing = posted.borrow().fetch_errors.len();
            tokio::select! {
                Some(()) = async { watcher.as_mut()?.changed(patience).await; Some(()) } => {}
                _ = daemon.usable.changed() => {}
                _ = posted.wait_for(|now| now.fetch_errors.len() != failing) => {}
            }
            // A refusal may be for a key or a program that has come since.
            self.seen
                .retain(|name, _| !self.refusals.contains_key(name));
        }
    }

    fn awaits_link(&self) -> bool {
        let mut setbacks = self.book.notes.setbacks.values();
        setbacks.any(|it| it.retry == Retry::WithLink)
    }

    async fn catch_up(&mut self, daemon: &Daemon) {
        let before = self.book.clone();
        notes::forget_others(&mut self.book, daemon.usable().own());
        if self.book != before || !self.is_saved {
            let _ = self.save(daemon).await;
        }
        loop {
            if self.book.on_trial.is_some() {
                self.run_trial(daemon).await;
            }
            let usable = daemon.usable();
            let sources = usable.config().followed_sources().iter();
            let sources: Vec<_> = sources.filter(|it| it.configures).collect();
            (self.refusals).retain(|name, _| sources.iter().any(|it| it.name == *name));
            let mut revisions = BTreeMap::new();
            for source in sources {
                let offered = Offered::by(usable.config(), source);
                let revision = offered.as_ref().map(|it| it.revision.clone());
                revisions.insert(source.name.clone(), revision);
                if let Some(offered) =
                    offered.filter(|it| it.counts && self.book.on_trial.is_none())
                {
                    self.consider(daemon, source, offered).await;
                }
            }
            if self.book.on_trial.is_none() {
                daemon.board.end_trial(BoxChange::Config);
                let usable = daemon.usable();
                self.poster.notices(&usable, &self.book, &self.refusals);
                self.poster.considered(&usable, revisions);
                let state_dir = usable.own().state_dir.clone();
                if Book::exists_in(&Book::folder_in(&state_dir)) {
                    blocking(move || Unpacked::sweep(&state_dir, usable.layers())).await;
                }
                return;
            }
        }
    }

    /// Keeps the revision's layer, refuses it, or begins its trial.
    async fn consider(&mut self, daemon: &Daemon, source: &Source, offered: Offered) {
        let (usable, name) = (daemon.usable(), &source.name);
        let occasion = Occasion::new(&offered.revision, source, usable.own());
        let setback = self.book.notes.setbacks.get(name);
        let awaits_link = setback.is_some_and(|it| it.retry == Retry::WithLink);
        if self.book.notes.settled.get(name) == Some(&occasion) {
            self.refusals.remove(name);
            return;
        }
        if self.seen.get(name) == Some(&occasion)
            && (!awaits_link || self.link_is_down(daemon, name).await)
        {
            return;
        }
        self.seen.insert(name.clone(), occasion.clone());
        let (in_force, book, source) = (usable.clone(), self.book.clone(), source.clone());
        let candidate = match blocking(move || take_in(&in_force, &book, &source, &offered)).await {
            Ok(candidate) => candidate,
            Err(errors) => {
                self.refusals.insert(name.clone(), errors);
                return;
            }
        };
        self.refusals.remove(name);
        let (book, layer) = (&mut self.book, candidate.layer);
        let (kept, setback) = (book.kept.of(name), book.notes.setbacks.get(name));
        if setback.is_some_and(|it| it.bars(&layer, &occasion)) {
            return;
        }
        let before = book.clone();
        if kept.is_some_and(|kept| kept.checksum() == layer.checksum()) {
            book.notes.setbacks.remove(name);
            book.notes.settled.insert(name.clone(), occasion);
            let _ = self.save(daemon).await;
            return;
        }
        let mut trial = notes::Trial::default();
        if candidate.changes_config {
            let is_first = kept.is_none();
            if !is_first && !daemon.reconciler.summary().borrow().running {
                // The box cannot come up while its manifests wait for this config.
                self.poster.on_trial(&usable, &layer);
            }
            trial = trial::prepare(
                &daemon.reconciler,
                &daemon.board,
                usable.config(),
                self.disturbed,
                is_first,
            )
            .await;
        }
        trial.own = occasion.own;
        trial.blocked = trial::blockers(&daemon.board).into_keys().collect();
        notes::begin_trial(&mut self.book, layer, candidate.step, trial);
        if !candidate.changes_config {
            notes::keep_trial(&mut self.book);
        }
        // A trial that is not on the disk could not be undone after a power cut.
        if let Err(error) = self.save(daemon).await {
            self.book = before;
            let error = Diagnostic::new(format!("it cannot be stored: {error}"));
            self.refusals.insert(name.clone(), vec![error]);
        }
        if self.book.on_trial.is_none() {
            let _ = (daemon.apply)(self.book.in_force()).await;
        }
    }

    /// After a failure the book still counts, and is written at a later look.
    async fn save(&mut self, daemon: &Daemon) -> std::io::Result<()> {
        let (book, usable) = (self.book.clone(), daemon.usable());
        let saved = blocking(move || save(&book, &usable)).await;
        self.is_saved = saved.is_ok();
        saved
    }
}

/// A box that no source has ever configured gets no book.
fn save(book: &DaemonBook, usable: &Usable) -> std::io::Result<()> {
    let state_dir = &usable.own().state_dir;
    if book.notes.handover.last_number == 0 && !Book::exists_in(&Book::folder_in(state_dir)) {
        return Ok(());
    }
    notes::save(book, state_dir)
}
