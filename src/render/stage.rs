//! A private copy of a job's inputs. The program sees exactly the bytes that were hashed, with the
//! encrypted ones decrypted, and nothing that arrives while it runs.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::input::Input;
use super::job::{Failure, Job, Workshop};
use super::redact::{self, Provenance};
use super::sops;
use super::variables::Variables;
use crate::files::read_bytes;
use crate::programs::{self, Tool};
use crate::supervise::{self, Ended, RunLimits};

const PREFIX: &str = "trueup-render-";

pub struct Stage<'a> {
    pub job: &'a Job,
    pub workshop: &'a Workshop,
    folder: TempDir,
}

impl<'a> Stage<'a> {
    pub fn set(job: &'a Job, workshop: &'a Workshop) -> Result<Self, Failure> {
        let secret = job.decrypts();
        let mut builder = tempfile::Builder::new();
        let prefix = format!("{PREFIX}{}-", std::process::id());
        builder
            .prefix(&prefix)
            .permissions(Permissions::from_mode(0o700));
        let places = in_memory().chain((!secret).then(std::env::temp_dir));
        let Some(folder) = places
            .into_iter()
            .find_map(|place| builder.tempdir_in(place).ok())
        else {
            let diagnostic = job.diagnostic(
                "there is no writable tmpfs to work in, and decrypted text may not reach a disk",
            );
            return Err(Failure::Passing(
                diagnostic.with_remedy("point XDG_RUNTIME_DIR at one, or mount /dev/shm"),
            ));
        };
        Ok(Self {
            job,
            workshop,
            folder,
        })
    }

    pub fn path(&self, staged: &str) -> PathBuf {
        self.folder.path().join(staged.trim_start_matches('/'))
    }

    pub fn copy_inputs(&self) -> Result<(), Failure> {
        self.job
            .inputs
            .iter()
            .try_for_each(|input| self.write(&input.staged, &self.content(input)?))
    }

    /// Decrypted, if it is encrypted.
    pub fn content(&self, input: &Input) -> Result<Vec<u8>, Failure> {
        let file = read_bytes(&input.path)
            .ok()
            .filter(|file| file.digest == input.digest)
            .ok_or(Failure::Outdated)?;
        match input.encrypted {
            Some(format) => sops::decrypt(self, &input.path, format, file.bytes),
            None => Ok(file.bytes),
        }
    }

    pub fn write(&self, staged: &str, bytes: &[u8]) -> Result<(), Failure> {
        let path = self.path(staged);
        self.prepared(
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, bytes)),
        )
    }

    pub fn prepared(&self, step: io::Result<()>) -> Result<(), Failure> {
        let place = self
            .folder
            .path()
            .parent()
            .unwrap_or(Path::new(""))
            .display();
        step.map_err(|error| {
            Failure::Passing(
                self.job
                    .diagnostic(format!("cannot work in {place}: {error}")),
            )
        })
    }

    /// With a bare environment, so that no kubeconfig, key or plugin of whoever started us takes part.
    pub fn command(&self, tool: Tool) -> Result<Command, Failure> {
        let missing = |error| Failure::Passing(self.job.diagnostic(format!("{error:#}")));
        let mut command =
            supervise::command(programs::find(&self.workshop.config, tool).map_err(missing)?);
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

    pub fn run(&self, command: &mut Command) -> Result<Ended, Failure> {
        let limits = RunLimits {
            time: std::time::Duration::from_secs(120),
            stdout_bytes: crate::object::text::MAX_FILE_BYTES,
            cancelled: &self.workshop.cancelled,
        };
        supervise::run_to_end(command, &limits).map_err(|cause| {
            let program = Path::new(command.get_program())
                .file_name()
                .unwrap_or_default()
                .display();
            Failure::Passing(self.job.diagnostic(format!("{program} {cause}")))
        })
    }

    pub fn text(&self, bytes: Vec<u8>) -> Result<String, Failure> {
        crate::object::text::decode(bytes).map_err(|diagnostic| {
            Failure::Lasting(vec![self.job.diagnostic(format!(
                "in the output of {}: {}",
                self.job.program(),
                diagnostic.message
            ))])
        })
    }

    /// A program's complaint on one line, with the real paths and no secret value.
    pub fn complaint(&self, ended: &Ended) -> String {
        let said = ended
            .said()
            .replace(&*self.folder.path().to_string_lossy(), "");
        redact::complaint(&said, &self.provenance())
    }

    fn provenance(&self) -> Provenance {
        let options = &self.job.options;
        let mut provenance = Provenance::new();
        provenance.add_name(&options.namespace);
        for input in &self.job.inputs {
            provenance.add_name(&input.path);
            provenance.add_name(&input.staged);
            let bytes = fs::read(self.path(&input.staged)).unwrap_or_default();
            provenance.add_input(input.kind, bytes, input.encrypted.is_some());
        }
        if let Some(helm) = &options.helm {
            provenance.add_values(&helm.values.clone().into());
        }
        for value in options.variables.iter().flat_map(Variables::values) {
            provenance.add_secret(value);
        }
        provenance
    }
}

fn in_memory() -> impl Iterator<Item = PathBuf> {
    const TMPFS: u32 = 0x0102_1994;
    let named = ["RUNTIME_DIRECTORY", "XDG_RUNTIME_DIR"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let places = named.chain(["/dev/shm", "/run", "/tmp"].map(PathBuf::from));
    places
        .filter(|place| rustix::fs::statfs(place).is_ok_and(|system| system.f_type as u32 == TMPFS))
}

/// Removes the stages of processes that were killed. Another's are closed to us, and stay.
pub fn clear_abandoned() {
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
