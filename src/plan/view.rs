//! The planner's parts, read-only. Whatever takes a `View` decides, and changes nothing.

use std::sync::Arc;

use super::agenda::Agenda;
use super::conditions::{Access, Conditions};
use super::desired::Desired;
use super::error::CommandError;
use super::health::{Crashes, Nodes, Pods};
use super::live::Kinds;
use super::prune::{Pruner, Removal};
use super::record::{Record, Run};
use super::release::charts::Charts;
use super::rollout::Rollouts;
use super::rollout::windows::{self, WindowPasses};
use super::table::Table;
use crate::object::{Checksum, Object, ObjectId};
use crate::stack::{Layer, LayerState, Revision, StackName, Window};

pub struct View<'a> {
    pub agenda: &'a Agenda,
    pub conditions: &'a Conditions,
    pub desired: &'a Desired,
    pub kinds: &'a Kinds,
    pub nodes: &'a Nodes,
    pub pods: &'a Pods,
    pub crashes: &'a Crashes,
    pub table: &'a Table,
    pub rollouts: &'a Rollouts,
    pub charts: &'a Charts,
    pub pruner: &'a Pruner,
    pub record: &'a Record,
    pub window_passes: &'a WindowPasses,
}

impl<'a> View<'a> {
    /// What the stack's files declare, or last did.
    pub fn latest_revision(&self, name: &StackName) -> Option<&'a Arc<Revision>> {
        self.rollouts.get(name)?.latest(self.desired.stack(name)?)
    }

    /// The run of exactly this content, unless it is known not to have begun.
    pub fn run_of(&self, id: &ObjectId, object: &Object) -> Option<&'a Run> {
        let run = self.record.runs.get(id)?;
        (run.content == object.checksum && !self.table.launches().is_ahead(id, run)).then_some(run)
    }

    /// Every kind that matters has been listed, or has said why it cannot be.
    pub fn has_surveyed(&self) -> bool {
        self.conditions.access() != Access::None && !self.kinds.any_pending()
    }

    /// No stack or directory is unread, and the survey is over.
    pub fn has_read_everything(&self) -> bool {
        self.rollouts.totals().unread == 0 && self.knows_every_stack()
    }

    /// No directory is unread, and the survey is over.
    pub fn knows_every_stack(&self) -> bool {
        self.desired.has_read_files()
            && self.has_surveyed()
            && self.lost_directories().next().is_none()
    }

    /// What no stack claims is really unwanted, and what the index lacks is really gone.
    pub fn knows_everything(&self) -> bool {
        self.has_read_everything() && self.kinds.unavailable().next().is_none()
    }

    /// Directories that cannot be read, and those that supplied something and are absent, empty or withdrawn.
    pub fn lost_directories(&self) -> impl Iterator<Item = &'a Layer> {
        let directories = self.desired.layers().directories();
        directories.filter(|directory| match directory.state {
            LayerState::Unreadable(_) => true,
            LayerState::Absent | LayerState::Empty | LayerState::Withdrawn(_) => {
                self.pruner.has_removals_from(&directory.root)
            }
            LayerState::Present => false,
        })
    }

    /// The path of the stack's mask or replacement, if that is gone and still stands.
    pub fn lost_cover(&self, name: &StackName) -> Option<&'a Arc<str>> {
        let path = self.record.removals.covers.get(name)?;
        self.pruner
            .stands(&Removal::Cover(name.clone()))
            .then_some(path)
    }

    /// The stack's own, else the config's. A built-in stack has none, since only a person on the node changes it.
    pub fn windows_of(&self, name: &StackName) -> &'a [Window] {
        let options = self.conditions.options();
        if name.is_builtin() || options.preview || options.ignores_windows {
            return &[];
        }
        let files = self
            .desired
            .stack(name)
            .and_then(|stack| stack.files.as_ref());
        let own = files.and_then(|files| files.settings.windows.as_deref());
        own.unwrap_or(&options.windows)
    }

    pub fn revision_awaits_window(&self, name: &StackName, digest: Checksum) -> bool {
        !self.window_passes.has_revision(name, digest)
            && !windows::is_open(
                self.windows_of(name),
                self.agenda.now().wall,
                self.conditions.time_zone(),
            )
    }

    /// Whether a stack that is gone waits for a window. One that is there lets go of its orphans with a revision.
    pub fn removal_awaits_window(&self, name: &StackName) -> bool {
        self.desired.stack(name).is_none()
            && !self.window_passes.has_removal(name)
            && !windows::is_open(
                self.windows_of(name),
                self.agenda.now().wall,
                self.conditions.time_zone(),
            )
    }

    /// The stacks that are declared, then those of which only removals are left.
    fn known_stacks(&self) -> impl Iterator<Item = &'a StackName> + use<'a> {
        let declared = self.desired.stacks().map(|(name, _)| name);
        declared.chain(self.pruner.removals().map(|(_, stack)| stack))
    }

    pub fn is_known_stack(&self, name: &str) -> bool {
        self.known_stacks().any(|known| **known == *name)
    }

    pub fn no_such_stack(&self, typed: &str) -> CommandError {
        CommandError::no_such_stack(typed, self.known_stacks())
    }
}
