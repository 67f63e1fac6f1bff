//! Keeps kustomize inside a source's snapshot.
//!
//! Each path that a kustomization names is checked as it is gathered. But a plugin's settings can be built from
//! patches, and what looks like a document can be opened as a path. Against those only kustomize's own restriction
//! helps, and that forbids a file named with `..`. So a stack may have either, and not both.

use std::process::Command;

use super::kustomization::{PathField, PathRole};
use crate::object::Diagnostic;

#[derive(Default)]
pub struct Fence {
    /// The first entry whose paths cannot all be known, with the error that it would be.
    opaque: Option<Diagnostic>,
    names_file_above: bool,
}

impl Fence {
    /// `error` places a message and a remedy at the field.
    pub fn admit(
        &mut self,
        field: &PathField,
        error: impl Fn(&str, &str) -> Diagnostic,
    ) -> Result<(), Diagnostic> {
        let hides_climb = field.is_inline() && climbs(field);
        if !field.is_inline() && field.looks_remote() {
            return Err(error(
                "a remote base leads out of the source",
                "put a copy of it in the source",
            ));
        }
        // These may name a folder, which kustomize does not restrict.
        if hides_climb && matches!(field.role, PathRole::Resource | PathRole::Plugin) {
            return Err(error(
                "read as a path, this entry may lead out of the source",
                "move it to a file",
            ));
        }
        if self.opaque.is_none() && (hides_climb || field.role == PathRole::Plugin) {
            self.opaque = Some(error(
                "this entry may lead out of the source, since the stack also names a file with `..`",
                "make a base of that file's folder",
            ));
        }
        Ok(())
    }

    pub fn note_file(&mut self, field: &PathField) {
        self.names_file_above |= climbs(field);
    }

    /// Call it once every field has been seen.
    pub fn error(&self) -> Option<Diagnostic> {
        self.opaque.clone().filter(|_| self.names_file_above)
    }

    /// Whether kustomize is to open only files at or below each kustomization.
    pub fn restricts_files(&self) -> bool {
        !self.names_file_above
    }

    /// kustomize clones whatever resembles a git address, even if a folder has that name.
    pub fn hide_git(&self, command: &mut Command) {
        command.env("PATH", "/dev/null");
    }
}

fn climbs(field: &PathField) -> bool {
    field.path.split('/').any(|part| part == "..")
}
