//! Keeps kustomize inside a source's snapshot.
//!
//! Each path that a kustomization names is checked as it is gathered, which gives a clear error. But kustomize may
//! find paths that we do not, as in a plugin's settings that are built from patches. So the kernel confines it to the
//! stage, which holds only what was gathered. Where the kernel cannot confine files, kustomize's own restriction does:
//! it then opens no file outside a kustomization's folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::kustomization::{PathField, PathRole};
use crate::diagnostic::Diagnostic;
use crate::render::error::RenderError;
use crate::render::names;
use crate::render::stage::Stage;
use crate::supervise::{Confinement, Ended};

#[derive(Default)]
pub struct Fence {
    /// The staged files that lie outside the folder of a kustomization that names them, each with that folder.
    files_above: BTreeMap<String, String>,
}

impl Fence {
    /// Checks a path against the fence. `error` places a message and a remedy at the field.
    pub fn admit(
        field: &PathField,
        error: impl Fn(&str, &str) -> Diagnostic,
    ) -> Result<(), Diagnostic> {
        if !field.is_inline() && field.looks_remote() {
            return Err(error(
                "a remote base leads out of the source",
                "put a copy of it in the source",
            ));
        }
        let hides_climb = field.is_inline() && field.path.split('/').any(|part| part == "..");
        // These may name a folder, which kustomize does not restrict.
        if hides_climb && matches!(field.role, PathRole::Resource | PathRole::Plugin) {
            return Err(error(
                "read as a path, this entry may lead out of the source",
                "move it to a file",
            ));
        }
        Ok(())
    }

    /// Notes a file that the kustomization in `folder` names.
    pub fn note_file(&mut self, staged: &str, folder: &str) {
        if names::below(staged, folder).is_some() {
            return;
        }
        let user = self.files_above.entry(staged.into()).or_default();
        // Of two folders, the inner one serves both.
        if user.len() < folder.len() {
            *user = folder.into();
        }
    }

    /// Runs kustomize inside the fence. `command` is `kustomize build` with its folder.
    pub fn run(&self, stage: &Stage, command: &mut Command) -> Result<Ended, RenderError> {
        // kustomize clones whatever resembles a git address, even if a folder has that name.
        command.env("PATH", "/dev/null");
        let confinement = Confinement::to(&stage.path(""), Path::new(command.get_program()));
        if confinement.covers_files() && !self.files_above.is_empty() {
            command.arg("--load-restrictor=LoadRestrictionsNone");
        } else {
            command.arg("--load-restrictor=LoadRestrictionsRootOnly");
            self.bring_files_below(stage)
                .map_err(|error| stage.io_error(error))?;
        }
        confinement.apply(|| stage.run(command)).map_err(|cause| {
            let error = stage.spec.error(format!(
                "kustomize cannot be confined to the source: {cause}"
            ));
            RenderError::Transient(error.with_remedy("use a kernel with seccomp filters"))
        })?
    }

    /// The restriction goes by where a link leads. So a file named with `..` moves below its kustomization, and leaves
    /// a link behind.
    fn bring_files_below(&self, stage: &Stage) -> io::Result<()> {
        for (number, (staged, folder)) in self.files_above.iter().enumerate() {
            let below = stage.path(folder).join(format!(".trueup-above-{number}"));
            fs::rename(stage.path(staged), &below)?;
            std::os::unix::fs::symlink(below, stage.path(staged))?;
        }
        Ok(())
    }
}
