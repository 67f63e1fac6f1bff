//! Flux's `dependsOn`, between stacks. One Kustomization may have become several stacks, or none.

use std::collections::BTreeSet;

use super::repository::Repository;
use super::resource::{Resource, UnitIndex};
use crate::diagnostic::Diagnostic;

/// A stack, and what it was made of.
pub struct NamedStack<'a> {
    pub name: String,
    pub unit: UnitIndex,
    /// The stack's release, or `None` for the stack with the unit's own objects.
    pub release: Option<&'a Resource>,
}

pub struct Order<'a> {
    pub repository: &'a Repository,
    pub stacks: &'a [NamedStack<'a>],
}

impl Order<'_> {
    /// The stacks that a stack waits for. Flux applies a Kustomization's objects together. So a release waits for what
    /// its Kustomization waits for, and not for that one's other objects, which may well need the release.
    pub fn dependencies(&self, stack: &NamedStack) -> Vec<String> {
        let lineage = self.lineage(stack.unit);
        let mut names = BTreeSet::new();
        let mut visited = BTreeSet::from_iter(lineage.iter().copied());
        let mut pending = self.units_awaited_by(stack.unit);
        while let Some(unit) = pending.pop() {
            if !visited.insert(unit) {
                continue;
            }
            let waits = self.repository.unit(unit).waits;
            let belongs = |other: &&NamedStack| {
                other.unit == unit || waits && self.lineage(other.unit).contains(&unit)
            };
            let members: Vec<_> = self.stacks.iter().filter(belongs).collect();
            if members.is_empty() {
                pending.extend(self.units_awaited_by(unit));
            }
            names.extend(members.iter().map(|member| &member.name));
        }
        for reference in stack
            .release
            .iter()
            .flat_map(|release| release.referents("/spec/dependsOn"))
        {
            let is_named =
                |other: &&NamedStack| other.release.is_some_and(|release| release.is(&reference));
            names.extend(self.stacks.iter().find(is_named).map(|other| &other.name));
        }
        names.into_iter().cloned().collect()
    }

    /// An omission for each `dependsOn` that names nothing that was imported.
    pub fn omissions(&self) -> Vec<Diagnostic> {
        let units = self.repository.units.iter().map(|unit| &unit.declaration);
        let imported: Vec<_> = units
            .chain(self.stacks.iter().filter_map(|stack| stack.release))
            .collect();
        let mut omissions = Vec::new();
        for resource in &imported {
            for reference in resource.referents("/spec/dependsOn") {
                if imported.iter().all(|other| other.reference() != reference) {
                    let omission = Diagnostic::new(format!(
                        "it depends on {reference}, which was not imported"
                    ));
                    omissions.push(
                        resource.place(
                            omission.with_remedy("add that to `dependsOn` once it is a stack"),
                        ),
                    );
                }
            }
        }
        omissions
    }

    /// A Kustomization exists only once the one that declares it has stopped waiting.
    fn units_awaited_by(&self, unit: UnitIndex) -> Vec<UnitIndex> {
        let declarations = self
            .lineage(unit)
            .into_iter()
            .map(|unit| &self.repository.unit(unit).declaration);
        let references =
            declarations.flat_map(|declaration| declaration.referents("/spec/dependsOn"));
        let units = &self.repository.units;
        references
            .filter_map(|reference| {
                units
                    .iter()
                    .position(|unit| unit.declaration.reference() == reference)
            })
            .map(UnitIndex)
            .collect()
    }

    /// The unit, the one that declares it, and so on up to the cluster's folder.
    fn lineage(&self, unit: UnitIndex) -> Vec<UnitIndex> {
        let parent =
            |unit: &UnitIndex| (unit.0 > 0).then(|| self.repository.unit(*unit).declaration.unit);
        std::iter::successors(Some(unit), parent).collect()
    }
}
