//! The programs in force and the trial under way, and all that follows from them. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::launcher::{FileMark, Launch, Release, launched};
use super::order::{Order, Ordered};
use crate::disk::{Format, ReadError};
use crate::object::Checksum;
use crate::programs::{Family, ProgramSet, Shelf, Tool, Version};
use crate::sources::bundle::ProgramOffer;
use crate::status::{Baseline, Regression, Timestamp, UpgradeState};

const FORMAT: Format = Format {
    name: "upgrade-journal",
    version: 1,
};
/// It is kept twice, since the packaged programs may be too old for the data.
const FILES: [&str; 2] = ["journal", "journal.copy"];

/// By name. The names are text, since a later release may know more of them.
pub type Programs = BTreeMap<String, Delivered>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Journal {
    pub in_force: Programs,
    pub trial: Option<Trial>,
    pub failure: Option<Failure>,
    /// When a rehearsal last came to no verdict, and why.
    pub put_off: Option<(Timestamp, String)>,
    pub walk: Option<Walk>,
    /// The offer that `sync --now` has let in.
    pub let_in: Option<Checksum>,
}

/// A program that a bundle has brought.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivered {
    pub digest: Checksum,
    pub version: Version,
    pub proof: Checksum,
    /// Of the packaged program whose place it takes.
    pub package_mark: Option<FileMark>,
}

/// All the steps to one offer, as the status names them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Walk {
    pub offer: Checksum,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub family: Family,
    /// `None` if the box had no such program.
    pub from: Option<Version>,
    pub to: Version,
    pub programs: Programs,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub step: Step,
    pub stage: Stage,
    /// Whether the new servers first behave as the old ones.
    pub emulates: bool,
    pub baseline: Baseline,
    /// The stacks that were ready, with their revisions.
    pub stacks: BTreeMap<String, u32>,
    /// How often the daemon has started since the trial began.
    pub starts: u32,
    /// The same step has failed before.
    pub is_repeat: bool,
    /// The sources that could be fetched, and whether any had configured the box.
    pub fetched: Vec<String>,
    pub was_configured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The control plane stays down, since the memory does not hold two.
    Rehearsal,
    Daemon,
    Node,
    Unemulated,
    GoingBack,
}

/// A step that is not tried again until something that may be to blame has changed. Since the machine may have been
/// at fault, it gets a second try with the next bundle.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub state: UpgradeState,
    pub regression: Regression,
    /// The checksum of the step's programs, and of the settings that they get.
    pub tried: Checksum,
    /// The revision of the stack that failed, and the checksum of all files.
    pub stack_revision: Option<u32>,
    pub inputs: Option<Checksum>,
    /// The proof of its bundle. `None` after the second try.
    pub first_with: Option<Checksum>,
    /// When it failed, if the link or the power may be to blame. The second try then waits for no bundle.
    pub in_doubt_since: Option<Timestamp>,
}

/// All that a daemon takes from the journal at its start, and cannot change while it runs.
#[derive(Clone, PartialEq)]
pub struct Choice {
    pub programs: ProgramSet,
    pub emulated: Option<Version>,
    pub launch: Launch,
    pub is_rehearsing: bool,
    pub is_going_back: bool,
}

impl Step {
    pub fn name(&self) -> String {
        format!("{} {}", self.family.name(), self.to)
    }

    /// That of its bundle.
    pub fn proof(&self) -> Option<Checksum> {
        self.programs.values().next().map(|program| program.proof)
    }

    /// It brings the servers back that the data needs. Nothing runs, so there is nothing to wait for or to rehearse.
    pub fn is_rescue(&self) -> bool {
        self.family.writes_data() && self.from.is_none()
    }

    /// Whether the programs before it could not open what it writes.
    pub fn changes_data(&self) -> bool {
        self.family.writes_data() && self.from.is_some_and(|from| !from.same_minor(self.to))
    }
}

pub fn digests<'a>(programs: impl IntoIterator<Item = (&'a String, &'a Delivered)>) -> ProgramSet {
    let programs = programs.into_iter();
    programs
        .map(|(name, it)| (name.clone(), it.digest))
        .collect()
}

impl Journal {
    pub fn read(shelf: &Shelf) -> Result<Self, ReadError> {
        let mut error = None;
        for file in FILES {
            match FORMAT.read_json(&shelf.folder().join(file)) {
                Ok(Some(journal)) => return Ok(journal),
                Ok(None) | Err(ReadError::Damaged { .. }) => {}
                Err(newer @ ReadError::Newer { .. }) => return Err(newer),
                Err(unreadable) => error = Some(unreadable),
            }
        }
        error.map_or(Ok(Self::default()), Err)
    }

    /// Leaves the disk alone if there is nothing new.
    pub fn save(&self, shelf: &Shelf) -> anyhow::Result<()> {
        for file in FILES.map(|file| shelf.folder().join(file)) {
            let stored: Option<Self> = FORMAT.read_json(&file).unwrap_or_default();
            if stored.unwrap_or_default() != *self {
                let written = shelf.create().and_then(|()| FORMAT.write_json(&file, self));
                written.with_context(|| format!("cannot write {}", file.display()))?;
            }
        }
        Ok(())
    }

    /// The programs of the trial, if it has reached `stage` and has not failed.
    fn on_trial_since(&self, stage: Stage) -> impl Iterator<Item = (&String, &Delivered)> {
        let trial = self.trial.iter();
        let reached = trial.filter(move |it| (stage..Stage::GoingBack).contains(&it.stage));
        reached.flat_map(|trial| &trial.step.programs)
    }

    pub fn choice(&self, shelf: &Shelf) -> Choice {
        let stage = self.trial.as_ref().map(|trial| trial.stage);
        let emulating = self
            .trial
            .as_ref()
            .filter(|trial| trial.emulates && matches!(trial.stage, Stage::Daemon | Stage::Node));
        let release = |(name, program): (&String, &Delivered)| {
            (name == Tool::Trueup.name()).then(|| Release {
                path: shelf.file(name, program.digest),
                digest: program.digest,
                version: program.version,
                package: launched().package.clone(),
                package_mark: program.package_mark,
            })
        };
        Choice {
            programs: digests(
                self.in_force
                    .iter()
                    .chain(self.on_trial_since(Stage::Daemon)),
            ),
            emulated: emulating.and_then(|trial| trial.step.from),
            launch: Launch {
                in_force: self.in_force.iter().find_map(release),
                on_trial: self.on_trial_since(Stage::Daemon).find_map(release),
            },
            is_rehearsing: stage == Some(Stage::Rehearsal),
            is_going_back: stage == Some(Stage::GoingBack),
        }
    }

    pub fn order(&self) -> Order {
        let ordered = |(name, program): (&String, &Delivered)| {
            let Delivered { digest, proof, .. } = *program;
            let is_for_root = Tool::named(name).is_some_and(Tool::is_for_root);
            is_for_root.then(|| (name.clone(), Ordered { digest, proof }))
        };
        Order {
            in_force: self.in_force.iter().filter_map(ordered).collect(),
            on_trial: self
                .on_trial_since(Stage::Node)
                .filter_map(ordered)
                .collect(),
        }
    }

    pub fn has_in_force(&self, step: &Step) -> bool {
        let in_force = digests(&self.in_force);
        let mut programs = step.programs.iter();
        programs.all(|(name, it)| in_force.get(name) == Some(&it.digest))
    }

    /// All that has to stay on the shelf for it.
    pub fn needs(&self) -> BTreeSet<Checksum> {
        let on_trial = self.trial.iter().flat_map(|it| it.step.programs.values());
        let programs = self.in_force.values().chain(on_trial);
        programs.flat_map(|it| [it.digest, it.proof]).collect()
    }

    /// Root may have to copy a program in force again, when its first bundle's key or serial no longer counts.
    pub fn renew_proofs(&mut self, offer: &ProgramOffer) {
        for program in self.in_force.values_mut() {
            if offer.programs.iter().any(|it| it.digest == program.digest) {
                program.proof = offer.proof;
            }
        }
    }

    /// Ends the trial with its programs in force.
    pub fn commit(&mut self) {
        let programs = self.trial.take().map(|trial| trial.step.programs);
        self.in_force.extend(programs.unwrap_or_default());
    }

    /// Ends a rehearsal that is to be tried again.
    pub fn put_off(&mut self, error: &anyhow::Error) {
        self.trial = None;
        self.put_off = Some((
            Timestamp::now(),
            format!("it cannot be rehearsed: {error:#}"),
        ));
    }

    /// The next start goes back, if there is anything to undo.
    pub fn fail(&mut self, mut failure: Failure) {
        let Some(trial) = &mut self.trial else {
            return;
        };
        let message = &mut failure.regression.message;
        *message = format!("with {}, {message}", trial.step.name());
        self.failure = Some(failure);
        match trial.stage {
            Stage::Rehearsal => self.trial = None,
            _ => trial.stage = Stage::GoingBack,
        }
    }
}
