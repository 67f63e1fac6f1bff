//! What a daemon does about its programs before any service runs. Everything here blocks.

use std::collections::BTreeSet;
use std::path::Path;

use super::journal::{Choice, Delivered, Failure, Journal, Stage};
use super::launcher::{self, FileMark, launched};
use super::plan::packaged;
use super::rehearsal;
use super::trial::{self, Setback};
use crate::config::Config;
use crate::control_plane::way_back;
use crate::disk::{Layout, ReadError, children};
use crate::programs::{Shelf, Tool, Version, outcome};
use crate::status::{Board, BoxChange, Regression, UpgradeState};

/// A trial has four of its own. Programs that bring the machine down never get to fail in another way.
const MOST_STARTS: u32 = 12;

/// What this daemon has started with.
pub struct Start {
    /// `None` if the journal could not be followed.
    pub(super) choice: Option<Choice>,
    /// Whether the disk has the journal that the choice follows from.
    pub(super) is_stored: bool,
    /// The launcher has started another release than the journal asks for.
    pub needs_restart: bool,
}

impl Start {
    /// Goes back from a trial that has failed, and puts the journal's programs in force. The caller holds the state lock.
    pub fn settle(config: &Config, board: &Board) -> Result<Self, ReadError> {
        let shelf = Shelf::in_home(&config.state_dir);
        launcher::confirm_start(shelf.folder());
        outcome::recall(&config.state_dir, board);
        let settled = match Journal::read(&shelf) {
            Err(newer @ ReadError::Newer { .. }) => return Err(newer),
            journal => journal
                .map_err(anyhow::Error::from)
                .and_then(|it| follow(it, config, &shelf, board)),
        };
        Ok(settled.unwrap_or_else(|error| {
            tracing::warn!("the programs from bundles cannot be put in force: {error:#}");
            Self {
                choice: None,
                is_stored: false,
                needs_restart: false,
            }
        }))
    }

    /// The version that the Kubernetes servers are to behave as.
    pub fn emulated(&self) -> Option<Version> {
        self.choice.as_ref()?.emulated
    }
}

fn follow(
    mut journal: Journal,
    config: &Config,
    shelf: &Shelf,
    board: &Board,
) -> anyhow::Result<Start> {
    if journal == Journal::default() && children(shelf.current()).next().is_some() {
        // Both copies are lost, so the bundles have to be looked at again.
        shelf.set_settled(&BTreeSet::new())?;
    }
    // The power may have gone between the journal and the launch file.
    let needs_restart = journal.choice(shelf).launch.write(shelf.folder())?;
    if !needs_restart {
        judge_start(&mut journal, config);
        go_back_if_due(&mut journal, config)?;
        drop_replaced(&mut journal, config, shelf);
    }
    let choice = journal.choice(shelf);
    // On a full disk the servers must still emulate, and those that have failed must still go.
    let stored = journal
        .save(shelf)
        .and_then(|()| Ok(choice.launch.write(shelf.folder())?));
    if let Err(error) = &stored {
        tracing::warn!("the upgrade cannot go on: {error:#}");
    } else if journal.trial.is_some() {
        board.begin_trial(BoxChange::Programs);
    }
    shelf.link(&choice.programs, &shelf.current())?;
    if !choice.is_rehearsing {
        rehearsal::clear(config);
    }
    trial::post(&journal, config, board);
    Ok(Start {
        choice: Some(choice),
        is_stored: stored.is_ok(),
        needs_restart,
    })
}

fn judge_start(journal: &mut Journal, config: &Config) {
    let Some(trial) = journal
        .trial
        .as_mut()
        .filter(|it| it.stage != Stage::GoingBack)
    else {
        return;
    };
    trial.starts += 1;
    let tries_trueup = trial.step.programs.contains_key(Tool::Trueup.name());
    let setback = if tries_trueup && !launched().is_on_trial() {
        let why = launched().failure.as_deref();
        Regression::of_box(why.unwrap_or("the package has not started it")).into()
    } else if trial.starts > MOST_STARTS {
        Setback::in_doubt(format!("the box has restarted {MOST_STARTS} times"))
    } else {
        return;
    };
    let failure = Failure::of(trial, config, setback, None);
    journal.fail(failure);
}

fn go_back_if_due(journal: &mut Journal, config: &Config) -> anyhow::Result<()> {
    let Some(trial) = journal
        .trial
        .as_ref()
        .filter(|it| it.stage == Stage::GoingBack)
    else {
        return Ok(());
    };
    let (layout, step) = (Layout::new(&config.state_dir), &trial.step);
    match step.from.filter(|_| step.changes_data()) {
        // The copy goes with the data, as when etcd was repaired meanwhile. The old programs would then not start.
        Some(from) if !way_back::return_to(&layout, step.family.leader(), from)? => {
            tracing::warn!(
                "{} stays, since the copy of the earlier data is gone",
                step.name()
            );
            journal
                .failure
                .take_if(|it| it.state == UpgradeState::RolledBack);
            journal.commit();
        }
        _ => journal.trial = None,
    }
    Ok(())
}

/// A later package upgrade still takes effect.
fn drop_replaced(journal: &mut Journal, config: &Config, shelf: &Shelf) {
    journal.in_force.retain(|name, program| {
        let package = Tool::named(name).and_then(|tool| Some((tool, packaged(tool, config)?)));
        let Some((tool, package)) = package else {
            return true;
        };
        if has_overtaken(tool, &package, program) {
            tracing::info!(
                "{} takes over from the {name} {} of a bundle",
                package.display(),
                program.version
            );
            return false;
        }
        let is_passed_over = tool == Tool::Trueup && launched().release.is_none();
        if is_passed_over {
            // So that the bundle's is fetched and tried again.
            shelf.drop_if_damaged(name, program.digest);
            let _ = shelf.set_settled(&BTreeSet::new());
        }
        !is_passed_over
    });
}

fn has_overtaken(tool: Tool, package: &Path, program: &mut Delivered) -> bool {
    let mark = FileMark::of(package);
    if mark == program.package_mark {
        return false;
    }
    let version = match tool {
        Tool::Trueup => return launched().package_version >= program.version,
        _ => tool.ask_version(package).ok(),
    };
    program.package_mark = mark;
    let can_follow =
        |version: Version| !tool.family().writes_data() || version.can_follow(program.version);
    version.is_some_and(|version| version >= program.version && can_follow(version))
}
