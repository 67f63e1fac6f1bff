//! The daemon's service: it looks at what the sources offer, and takes the box there one step at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::journal::{Choice, Journal, Stage, Step, Trial};
use super::launcher::launched;
use super::look::{Look, Memory, Next};
use super::start::Start;
use super::{CHECK_DELAY, LATER, rehearsal, trial};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::panics::blocking;
use crate::programs::Shelf;
use crate::status::{Board, BoxChange, Handle, Notice, Request, Status, Summary};
use crate::supervise::{Ready, Service};

const NAME: &str = "upgrade";
/// How often an offer that waits is looked at.
const SOON: Duration = Duration::from_secs(10);

/// It is ready unless a rehearsal needs the control plane's memory. It cancels `restart` to have the daemon restarted.
pub fn service(
    start: Start,
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    reconciler: Handle,
    restart: CancellationToken,
) -> Service {
    consider(&board, &config.borrow(), &Status::default());
    Service::new(NAME, move |ready, stop| {
        let upgrader = Upgrader {
            shelf: Shelf::in_home(&config.borrow().state_dir),
            started_with: start.choice.clone().filter(|_| start.is_stored),
            config: config.clone(),
            board: board.clone(),
            reconciler: reconciler.clone(),
            memory: Memory::default(),
            windows_skipped: 0,
            has_checked_files: false,
        };
        let (reconciler, restart) = (reconciler.clone(), restart.clone());
        async move {
            let ping = || reconciler.ask(Request::Ping);
            tokio::select! {
                outcome = upgrader.until_outdated(ready) => outcome?,
                never = launched().keep_showing_life(ping) => match never {},
                () = stop.cancelled() => return Ok(()),
            }
            restart.cancel();
            stop.cancelled().await;
            Ok(())
        }
    })
}

/// Notes that the sources' revisions in this status have been acted on.
fn consider(board: &Board, config: &Config, status: &Status) {
    let upgrading = config.followed_sources().iter().filter(|it| it.upgrades);
    let revision = |name: &String| {
        status
            .sources
            .iter()
            .find(|it| it.name == *name)?
            .revision
            .clone()
    };
    let revisions = upgrading.map(|it| (it.name.clone(), revision(&it.name)));
    let revisions = revisions.collect();
    board.edit(|posted| drop(posted.considered.insert(NAME, revisions)));
}

struct Upgrader {
    shelf: Shelf,
    started_with: Option<Choice>,
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    reconciler: Handle,
    memory: Memory,
    windows_skipped: u64,
    has_checked_files: bool,
}

impl Upgrader {
    /// Ends once the journal asks for other programs than the daemon has started with.
    async fn until_outdated(mut self, ready: Ready) -> anyhow::Result<()> {
        if !self
            .started_with
            .as_ref()
            .is_some_and(|it| it.is_rehearsing)
        {
            ready.signal();
        }
        let Some(started_with) = self.started_with.clone() else {
            let trouble = Diagnostic::new("the programs from bundles could not be put in force")
                .with_remedy("see `journalctl -u trueup`");
            self.board.notice(NAME, Some(Notice::blocking(trouble)));
            sleep(LATER).await;
            return Ok(());
        };
        let (began, shelf) = (Instant::now(), self.shelf.clone());
        let mut journal = blocking(move || Journal::read(&shelf)).await?;
        loop {
            let config = self.config.borrow_and_update().clone();
            if journal.trial.is_none() {
                self.board.end_trial(BoxChange::Programs);
            }
            self.publish(&journal, &config).await?;
            if journal.choice(&self.shelf) != started_with {
                return Ok(());
            }
            if journal.trial.is_some() {
                self.play_stage(&mut journal, &config).await?;
                continue;
            }
            if began.elapsed() >= CHECK_DELAY && self.mend_files(&journal).await? {
                return Ok(());
            }
            self.look(&mut journal, &config).await?;
        }
    }

    /// The journal comes first: a start makes the rest follow from it.
    async fn publish(&self, journal: &Journal, config: &Arc<Config>) -> anyhow::Result<()> {
        let (journal, config) = (journal.clone(), config.clone());
        let (shelf, board) = (self.shelf.clone(), self.board.clone());
        blocking(move || {
            journal.save(&shelf)?;
            journal.choice(&shelf).launch.write(shelf.folder())?;
            if config.node.enabled {
                journal.order().leave(&config)?;
            }
            trial::post(&journal, &config, &board);
            Ok(())
        })
        .await
    }

    async fn play_stage(
        &mut self,
        journal: &mut Journal,
        config: &Arc<Config>,
    ) -> anyhow::Result<()> {
        let before = journal.clone();
        if let Err(error) = trial::play_stage(journal, config, &self.reconciler).await {
            journal.put_off(&error);
        }
        self.memory = Memory::default();
        if let Some(trial) = before.trial.filter(|_| before.in_force != journal.in_force) {
            self.publish(journal, config).await?;
            let config = config.clone();
            blocking(move || trial::forget_way_back(&trial.step, &config)).await;
        }
        Ok(())
    }

    /// Has a damaged program fetched again. Gives whether one has come back, which takes a restart.
    async fn mend_files(&mut self, journal: &Journal) -> anyhow::Result<bool> {
        let reads_all = !std::mem::replace(&mut self.has_checked_files, true);
        let (shelf, board) = (self.shelf.clone(), self.board.clone());
        let programs = journal.choice(&self.shelf).programs;
        blocking(move || {
            let mut all = programs.iter().map(|(name, digest)| (name, *digest));
            let is_gone = |(name, digest): &(&String, Checksum)| {
                (reads_all && shelf.drop_if_damaged(name, *digest)) || !shelf.has(name, *digest)
            };
            let gone = Vec::from_iter(all.clone().filter(is_gone).map(|(name, _)| name.as_str()));
            let damage = Diagnostic::new(format!("{} from a bundle is damaged", gone.join(", ")))
                .with_remedy("offer a bundle that has it");
            board.notice(NAME, (!gone.is_empty()).then(|| Notice::blocking(damage)));
            if !gone.is_empty() && !shelf.settled().is_empty() {
                shelf.set_settled(&BTreeSet::new())?;
            }
            Ok(all.any(|(name, digest)| shelf.has(name, digest) && !shelf.is_linked(name, digest)))
        })
        .await
    }

    /// Begins the next trial, or else waits until there may be one.
    async fn look(&mut self, journal: &mut Journal, config: &Arc<Config>) -> anyhow::Result<()> {
        let (mut summary, mut posted) = (self.reconciler.summary(), self.board.subscribe());
        let mut edits_of_config = self.config.clone();
        let (seen, skipped) = (*summary.borrow(), posted.borrow().windows_skipped);
        let is_let_in = std::mem::replace(&mut self.windows_skipped, skipped) < skipped;
        let has_source = config.followed_sources().iter().any(|it| it.upgrades);
        let mut status = Status::default();
        if has_source {
            status = self.reconciler.status().await.unwrap_or_default();
        }
        let mut look = Look {
            journal: journal.clone(),
            memory: std::mem::take(&mut self.memory),
            config: config.clone(),
            board: self.board.clone(),
            shelf: self.shelf.clone(),
            status,
        };
        let (next, look) = blocking(move || (look.decide(is_let_in), look)).await;
        let before = std::mem::replace(journal, look.journal);
        self.memory = look.memory;
        let pause = match next? {
            Next::Begin(step) => {
                self.begin(step, journal, config, &look.status).await;
                Duration::ZERO
            }
            Next::Wait => SOON,
            Next::Rest if self.has_checked_files => config.resync_interval,
            Next::Rest => CHECK_DELAY,
        };
        consider(&self.board, config, &look.status);
        let is_news = |now: &Summary| {
            (has_source && now.edits != seen.edits)
                || (pause == SOON && now.status_changes != seen.status_changes)
        };
        if *journal == before {
            tokio::select! {
                () = sleep(pause) => {}
                Ok(()) = edits_of_config.changed() => {}
                Ok(_) = summary.wait_for(is_news) => {}
                Ok(_) = posted.wait_for(|now| now.windows_skipped != skipped) => {}
            }
        }
        Ok(())
    }

    /// A rehearsal beside the real servers is not in the journal: a restart meanwhile only costs the time.
    async fn begin(
        &mut self,
        step: Step,
        journal: &mut Journal,
        config: &Arc<Config>,
        status: &Status,
    ) {
        let trial = Trial::of(step, journal.failure.take(), config, status);
        let trial = journal.trial.insert(trial);
        if trial.stage != Stage::Rehearsal {
            return;
        }
        let (shown, own, board) = (journal.clone(), config.clone(), self.board.clone());
        blocking(move || trial::post(&shown, &own, &board)).await;
        let mut outcome = rehearsal::prepare(config).await;
        if outcome.is_ok() && trial::has_memory_for_two(status) {
            outcome = trial::play_stage(journal, config, &self.reconciler).await;
        }
        if let Err(error) = outcome {
            journal.put_off(&error);
        }
    }
}
