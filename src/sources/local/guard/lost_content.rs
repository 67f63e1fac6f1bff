//! Refuses a stack whose inputs have lost their content. A render without it would succeed, and prune.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::had_content::{HadContent, emptied};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::render::{Input, InputKind, VALUES_FOLDER, is_blank, lfs_pointer, names};

pub struct EmptiedCheck<'a> {
    pub stack: &'a str,
    pub folder: &'a str,
    pub config: &'a Config,
}

impl EmptiedCheck<'_> {
    /// Checks the stack's `trueup.yaml`.
    pub fn settings(
        &self,
        path: &str,
        bytes: &[u8],
        had_content: &mut HadContent,
    ) -> Result<(), Diagnostic> {
        if !is_blank(bytes) {
            had_content.note_file(path);
            return Ok(());
        }
        if self.was_applied_unrecorded(had_content) {
            had_content.note_file(path);
        }
        if had_content.file_had_content(path) {
            return Err(emptied(path));
        }
        Ok(())
    }

    pub fn inputs(
        &self,
        inputs: &[Input],
        had_content: &mut HadContent,
    ) -> Result<(), Vec<Diagnostic>> {
        let unrecorded =
            inputs.iter().any(was_refused_by_0_1) && self.was_applied_unrecorded(had_content);
        let mut with_content = BTreeSet::new();
        let mut errors = Vec::new();
        // A values file in the chart's own folder is an input twice.
        let distinct: BTreeMap<_, _> = inputs.iter().map(|input| (&input.path, input)).collect();
        for input in distinct.into_values() {
            let name = self.relative(&input.path);
            let was_emptied = input.is_blank
                && (had_content.had_content(self.folder, &name)
                    || (unrecorded && was_refused_by_0_1(input)));
            if was_emptied {
                errors.push(emptied(&input.path));
            } else if input.is_lfs_pointer {
                errors.push(lfs_pointer(&input.path));
            } else if input.has_zeroed_end && must_be_text(input) {
                let error = Diagnostic::new("the file ends in NUL bytes, as after a power cut");
                errors.push(error.in_file(&input.path).with_remedy("restore it"));
            }
            if was_emptied || !input.is_blank {
                with_content.insert(name);
            }
        }
        if errors.is_empty() {
            had_content.set(self.folder, with_content);
            return Ok(());
        }
        // An emptied transformer no longer names its own inputs, which may have been emptied with it.
        had_content.add(self.folder, with_content);
        Err(errors)
    }

    /// A state directory of format 1 may lack the list. Its daemon refused most empty inputs, so in an applied stack
    /// these had content.
    fn was_applied_unrecorded(&self, had_content: &HadContent) -> bool {
        let history = || crate::store::history(&self.config.state_dir, self.stack);
        had_content.has_no_past() && history().is_ok_and(|revisions| !revisions.is_empty())
    }

    /// The way from the stack's folder, which stays the same when a link to a new checkout changes the real path.
    fn relative(&self, path: &str) -> String {
        if let Some(inside) = names::below(path, self.folder) {
            return inside.to_owned();
        }
        let real = fs::canonicalize(self.folder).unwrap_or_else(|_| self.folder.into());
        for (steps_up, above) in real.ancestors().enumerate() {
            if let Some(rest) = names::below(path, &above.to_string_lossy()) {
                return "../".repeat(steps_up) + rest;
            }
        }
        path.to_owned()
    }
}

fn was_refused_by_0_1(input: &Input) -> bool {
    input.is_blank
        && match input.kind {
            InputKind::Kustomization | InputKind::Patch => true,
            InputKind::Values => input.staged.starts_with(VALUES_FOLDER),
            InputKind::Template | InputKind::Manifest => {
                input.is_empty && names::manifest_stem(&input.path).is_some()
            }
            _ => false,
        }
}

fn must_be_text(input: &Input) -> bool {
    match input.kind {
        InputKind::Data | InputKind::Archive => false,
        // A chart may keep any file among its templates.
        InputKind::Template => {
            names::manifest_stem(&input.path).is_some() || input.path.ends_with(".tpl")
        }
        _ => true,
    }
}
