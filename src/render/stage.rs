//! A private copy of a job's inputs. The program sees exactly the bytes that were hashed, with the
//! encrypted ones decrypted, and nothing that arrives while it runs.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::TempDir;

use super::cache::ProgramOutput;
use super::context::RenderContext;
use super::error::RenderError;
use super::input::InputKind;
use super::redact::{self, Provenance};
use super::spec::RenderSpec;
use crate::disk::in_memory;
use crate::object::text::{MAX_FILE_BYTES, decode};
use crate::programs::{self, Tool};
use crate::supervise::{self, Ended, RunLimits};

const TIME_LIMIT: Duration = Duration::from_secs(120);
const PREFIX: &str = "trueup-render-";

pub struct Stage<'a> {
    pub spec: &'a RenderSpec,
    pub context: &'a RenderContext,
    folder: TempDir,
}

impl<'a> Stage<'a> {
    /// The folder is removed when the stage is dropped.
    pub fn create(spec: &'a RenderSpec, context: &'a RenderContext) -> Result<Self, RenderError> {
        let prefix = format!("{PREFIX}{}-", std::process::id());
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(&prefix)
            .permissions(Permissions::from_mode(0o700));
        let mut places: Vec<_> = in_memory().collect();
        if !spec.decrypts() {
            places.push(std::env::temp_dir());
        }
        let Some(folder) = places
            .iter()
            .find_map(|place| builder.tempdir_in(place).ok())
        else {
            let error = spec
                .error("there is no writable tmpfs to work in, and decrypted text may not reach a disk")
                .with_remedy("point XDG_RUNTIME_DIR at one, or mount /dev/shm");
            return Err(RenderError::Transient(error));
        };
        Ok(Self {
            spec,
            context,
            folder,
        })
    }

    pub fn path(&self, staged: &str) -> PathBuf {
        self.folder.path().join(staged.trim_start_matches('/'))
    }

    pub fn write(&self, staged: &str, bytes: &[u8]) -> Result<(), RenderError> {
        let path = self.path(staged);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(|error| self.io_error(error))?;
        }
        fs::write(&path, bytes).map_err(|error| self.io_error(error))
    }

    pub fn io_error(&self, error: io::Error) -> RenderError {
        let place = self.folder.path().parent().unwrap_or(Path::new(""));
        let message = format!("cannot work in {}: {error}", place.display());
        RenderError::Transient(self.spec.error(message))
    }

    /// A command with a bare environment, so that no kubeconfig, key or plugin of whoever started us takes part.
    pub fn command(&self, tool: Tool) -> Result<Command, RenderError> {
        let missing = |error| RenderError::Transient(self.spec.error(format!("{error:#}")));
        let mut command =
            supervise::command(programs::find(&self.context.config, tool).map_err(missing)?);
        let is_passed = |name: &str| {
            name == "PATH"
                || name.starts_with("SSL_CERT_")
                || name.to_uppercase().ends_with("_PROXY")
        };
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)));
        command
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.folder.path())
            .current_dir(self.folder.path());
        Ok(command)
    }

    /// Gives the program a file that it may have no right to open, and returns the path by which it can. The text
    /// stays in memory, and out of reach of the other programs on this stage.
    pub fn hand_over(
        &self,
        command: &mut Command,
        text: &[u8],
    ) -> Result<&'static Path, RenderError> {
        let in_memory = || -> io::Result<File> {
            let mut file = File::from(memfd_create("handed", MemfdFlags::CLOEXEC)?);
            file.write_all(text)?;
            Ok(file)
        };
        command.stdin(in_memory().map_err(|error| self.io_error(error))?);
        Ok(Path::new("/dev/stdin"))
    }

    pub fn run(&self, command: &mut Command) -> Result<Ended, RenderError> {
        let limits = RunLimits {
            time: TIME_LIMIT,
            stdout_bytes: MAX_FILE_BYTES,
            cancelled: &self.context.cancelled,
        };
        supervise::run_to_end(command, &limits).map_err(|cause| {
            let program = Path::new(command.get_program())
                .file_name()
                .unwrap_or_default()
                .display();
            RenderError::Transient(self.spec.error(format!("{program} {cause}")))
        })
    }

    pub fn text(&self, output: Vec<u8>) -> Result<String, RenderError> {
        decode(output).map_err(|error| {
            let message = format!("in the output of {}: {}", self.spec.program, error.message);
            RenderError::permanent(self.spec.error(message))
        })
    }

    pub fn output(&self, text: String) -> ProgramOutput {
        ProgramOutput {
            text,
            secret: self.spec.decrypts(),
            release: None,
            order: self.context.order.map(|order| order.serial),
        }
    }

    /// The text with no secret value of the stack's.
    pub fn redacted(&self, text: &str) -> String {
        redact::redact(text, &self.provenance())
    }

    /// The program's standard error on one line, with the real paths and no secret value.
    pub fn redacted_stderr(&self, ended: &Ended) -> String {
        self.redacted_stderr_about(ended, &[])
    }

    /// The same for a program that also read these `documents`, any of whose values may be secret.
    pub fn redacted_stderr_about(&self, ended: &Ended, documents: &[&str]) -> String {
        let mut provenance = self.provenance();
        for text in documents {
            provenance.add_input(InputKind::Patch, text.as_bytes().into(), false);
        }
        let stderr = ended
            .said()
            .replace(&*self.folder.path().to_string_lossy(), "");
        redact::redact(&stderr, &provenance)
    }

    fn provenance(&self) -> Provenance {
        let options = &self.spec.options;
        let mut provenance = Provenance::new();
        provenance.add_name(&options.namespace);
        for input in &self.spec.inputs {
            provenance.add_name(&input.path);
            provenance.add_name(&input.staged);
            let bytes = fs::read(self.path(&input.staged)).unwrap_or_default();
            provenance.add_input(input.kind, bytes, input.encrypted.is_some());
        }
        if let Some(helm) = &options.helm {
            provenance.add_values(&helm.values.clone().into());
            provenance.add_values(&helm.set.clone().into());
        }
        if let Some(variables) = &options.variables {
            for value in variables.values() {
                provenance.add_secret(value);
            }
        }
        provenance
    }
}

/// Removes the stages of processes that were killed. Another's are closed to us, and stay.
pub fn clear_abandoned_stages() {
    for entry in in_memory()
        .filter_map(|place| fs::read_dir(place).ok())
        .flatten()
        .flatten()
    {
        let name = entry.file_name();
        let owner = name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
