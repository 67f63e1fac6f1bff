//! Keeps a copy of etcd's data before a new minor version of etcd or Kubernetes opens it, and returns to that copy
//! when the old programs do. No etcd may run meanwhile. Every function here blocks.
//!
//! The copy is of the files and not a snapshot, since the old etcd may be gone by the time that the new one is seen.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::history::Repaired;
use super::{room, snapshots};
use crate::config::Config;
use crate::disk::{Layout, children, create_private_dir, numbered_aside, sync};
use crate::programs::{Search, ServerPrograms, Tool, Version, Versions, WRITERS, outcome};
use crate::status::{Board, Timestamp, UpgradeState, UpgradeStatus};

const WRITING: [Tool; 2] = [Tool::Etcd, Tool::Apiserver];

/// What has to happen to the data before the programs that are there now can open it.
pub enum Move {
    /// These versions are about to.
    Keep(Versions),
    GoBack,
}

/// Inside etcd's directory, it is set aside with the data that it copies.
fn copy_folder(layout: &Layout) -> PathBuf {
    layout.etcd_data().join("before-upgrade")
}

fn returning_folder(layout: &Layout) -> PathBuf {
    layout.root().join(".etcd.returning")
}

fn writers_of(data: &Path) -> Option<Versions> {
    WRITERS.read_json(&data.join(Layout::VERSIONS)).ok()?
}

impl Move {
    /// A program that fits the present data is preferred to going back, even if it has to be installed.
    pub fn due(config: &Config, layout: &Layout, programs: &ServerPrograms) -> Option<Self> {
        let writers = programs.writers();
        if writers.is_empty() || !layout.etcd_data().join("member").exists() {
            return None;
        }
        let (mut next, mut is_newer) = (writers.clone(), false);
        for tool in WRITING {
            let Ok(found) = programs.find(config, tool) else {
                return has_returned(config, layout, tool).then_some(Self::GoBack);
            };
            let version = programs.as_writer(tool, found.version);
            // What trueup has installed itself does not go with the operating system.
            let may_go = !found.path.starts_with(layout.installed_programs());
            if let Some(writer) = next.get_mut(tool.name()) {
                is_newer |= may_go && !version.same_minor(*writer);
                *writer = version;
            }
        }
        is_newer.then_some(Self::Keep(next))
    }

    pub fn make(
        self,
        layout: &Layout,
        programs: &ServerPrograms,
        board: &Board,
    ) -> anyhow::Result<()> {
        let before = programs.writers();
        let (state, reason, from, to) = match self {
            Self::Keep(next) => {
                keep(layout).context("cannot copy etcd's data before the upgrade")?;
                // At once, or the next start would copy what the new version has touched.
                programs.record_all(&next)?;
                (UpgradeState::Trying, None, before, next)
            }
            Self::GoBack => {
                go_back(layout)?;
                let earlier = writers_of(&layout.etcd_data()).unwrap_or_default();
                programs.record_all(&earlier)?;
                let reason = "the earlier programs are back, and so is the data that they left";
                (
                    UpgradeState::RolledBack,
                    Some(reason.into()),
                    earlier,
                    before,
                )
            }
        };
        // The trial of a bundle's programs speaks for itself.
        if !outcome::posted(board).is_some_and(|it| it.outstanding) {
            let status = UpgradeStatus {
                state,
                from: differing(&from, &to),
                to: differing(&to, &from),
                reason,
                outstanding: false,
            };
            outcome::post(layout.root(), board, status);
        }
        Ok(())
    }
}

/// Call it once the apiserver runs.
pub fn end_upgrade(layout: &Layout, board: &Board) {
    let is_ours = |it: &UpgradeStatus| it.state == UpgradeState::Trying && !it.outstanding;
    if let Some(status) = outcome::posted(board).filter(is_ours) {
        let state = UpgradeState::Done;
        outcome::post(layout.root(), board, UpgradeStatus { state, ..status });
    }
}

fn differing(versions: &Versions, others: &Versions) -> String {
    let named = WRITING.into_iter().filter_map(|tool| {
        let version = versions.get(tool.name())?;
        let name = tool.family().name();
        (others.get(tool.name()) != Some(version)).then(|| format!("{name} {version}"))
    });
    Vec::from_iter(named).join(", ")
}

/// Whether the program of the copy stands where `tool` is looked for first. An old one behind a damaged one is no rollback.
fn has_returned(config: &Config, layout: &Layout, tool: Tool) -> bool {
    let mut config = config.clone();
    config.programs.install = false;
    let fits = || {
        let writers = writers_of(&copy_folder(layout))?;
        let first = Search::of(&config).first_file(tool.name())?;
        let is_back = tool
            .ask_version(&first)
            .ok()?
            .same_minor(*writers.get(tool.name())?);
        let programs = ServerPrograms::open(layout).ok()?.for_data_of(writers);
        Some(is_back && WRITING.iter().all(|it| programs.find(&config, *it).is_ok()))
    };
    fits() == Some(true)
}

/// Only the last copy is of use: the programs before that cannot follow.
pub fn forget(layout: &Layout) {
    let copy = copy_folder(layout);
    // First, so that half a copy never counts.
    let _ = fs::remove_file(copy.join(Layout::VERSIONS));
    let _ = fs::remove_dir_all(copy);
}

fn keep(layout: &Layout) -> anyhow::Result<()> {
    forget(layout);
    let (data, copy) = (layout.etcd_data(), copy_folder(layout));
    let write = || {
        create_private_dir(&copy)?;
        room::copy_without_zeros(&data.join("member"), &copy.join("member"))?;
        let is_note = |it: &PathBuf| it.is_file() && *it != layout.previous_snapshot();
        let mut notes: Vec<_> = children(&data).filter(is_note).collect();
        // The versions come last, and mark the copy as whole.
        notes.sort_by_key(|note| note.ends_with(Layout::VERSIONS));
        for note in notes {
            room::copy_without_zeros(&note, &copy.join(note.file_name().unwrap_or_default()))?;
            sync(&copy)?;
        }
        anyhow::Ok(())
    };
    write().inspect_err(|_| forget(layout))
}

/// Makes the data one that `tool` can open at this version. Gives `false` if that takes a copy which there is not.
pub fn return_to(layout: &Layout, tool: Tool, version: Version) -> anyhow::Result<bool> {
    finish_going_back(layout)?;
    let opens = |data: &Path| {
        let writer = writers_of(data)?.remove(tool.name());
        Some(writer.is_none_or(|writer| version.can_follow(writer)))
    };
    if opens(&layout.etcd_data()) != Some(false) {
        return Ok(true);
    }
    let has_copy = opens(&copy_folder(layout)) == Some(true);
    if has_copy {
        go_back(layout)?;
    }
    Ok(has_copy)
}

fn go_back(layout: &Layout) -> anyhow::Result<()> {
    fs::rename(copy_folder(layout), returning_folder(layout))?;
    sync(layout.root())?;
    finish_going_back(layout)
}

/// Each step is one rename, so that a start after a power cut can take the rest. Call it before the data is read.
pub fn finish_going_back(layout: &Layout) -> anyhow::Result<()> {
    let (data, returning) = (layout.etcd_data(), returning_folder(layout));
    if !returning.exists() {
        return Ok(());
    }
    snapshots::retire(layout)?;
    if data.exists() {
        let aside = numbered_aside(&data, "newer");
        room::release_unused_log(&data);
        let note = Repaired {
            time: Timestamp::now(),
            message: "an upgrade was undone, so etcd lacks what was written since it began".into(),
            kept: aside.file_name().unwrap_or_default().into(),
        };
        if let Err(error) = note.write(&returning) {
            tracing::warn!("cannot note where etcd's newer data is: {error}");
        }
        fs::rename(&data, aside)?;
    }
    fs::rename(returning, data)?;
    Ok(sync(layout.root())?)
}
