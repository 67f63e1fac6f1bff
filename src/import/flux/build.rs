//! Runs kustomize on what a stack will hold, to learn its objects. Remote bases are left out, and nothing is
//! decrypted.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};

use super::checkout::{Checkout, Inputs};
use super::kustomization::{COPY, relocated, without_remote_bases};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::Owner;
use crate::object::text::{MAX_FILE_BYTES, Reader, decode, to_yaml};
use crate::programs::{self, Tool};
use crate::render::{InputKind, Provenance, names, redact};
use crate::supervise::{self, RunLimits};

const ORIGIN: &str = "config.kubernetes.io/origin";

pub struct Built {
    pub value: Value,
    /// The object as kustomize prints it.
    pub text: String,
    /// The file that declares it, or the kustomization that generates it.
    pub path: String,
}

pub struct Kustomize {
    program: PathBuf,
    user: Option<Owner>,
}

impl Kustomize {
    pub fn find(config: &Config, user: Option<Owner>) -> anyhow::Result<Self> {
        let program = supervise::act_as(user, || programs::find(config, Tool::Kustomize))??;
        Ok(Self { program, user })
    }

    pub fn build(
        &self,
        checkout: &Checkout,
        folder: &str,
        kustomization: &Value,
        inputs: &Inputs,
    ) -> Result<Vec<Built>, Diagnostic> {
        let work = || build(&self.program, checkout, folder, kustomization, inputs);
        supervise::act_as(self.user, work).map_err(|error| Diagnostic::new(error.to_string()))?
    }
}

fn build(
    program: &Path,
    checkout: &Checkout,
    folder: &str,
    kustomization: &Value,
    inputs: &Inputs,
) -> Result<Vec<Built>, Diagnostic> {
    let mut private = tempfile::Builder::new();
    private.permissions(fs::Permissions::from_mode(0o700));
    let stage = private.tempdir().map_err(cannot_stage)?;
    let mut provenance = Provenance::new();
    for (path, kind) in &inputs.files {
        let mut bytes = checkout.read(path)?;
        if inputs.with_remote_bases.contains(path) {
            let document = checkout
                .documents(path)?
                .into_iter()
                .next()
                .unwrap_or_default();
            bytes = to_yaml(&without_remote_bases(
                &document,
                names::split(path).0,
                checkout,
            ))
            .into();
        }
        write(&stage.path().join(format!("{COPY}{path}")), &bytes).map_err(cannot_stage)?;
        provenance.add_name(path);
        provenance.add_input(*kind, bytes, false);
    }
    let mut top = relocated(
        &without_remote_bases(kustomization, folder, checkout),
        folder,
        checkout,
    );
    top["buildMetadata"] = json!(["originAnnotations"]);
    let top = to_yaml(&top).into_bytes();
    write(&stage.path().join("stack/kustomization.yaml"), &top).map_err(cannot_stage)?;
    provenance.add_input(InputKind::Kustomization, top, false);

    let mut command = supervise::command(program);
    command
        .args([
            "build",
            "--load-restrictor",
            "LoadRestrictionsNone",
            "stack",
        ])
        .env_clear()
        .env("HOME", stage.path())
        .current_dir(stage.path());
    let limits = RunLimits {
        time: Duration::from_secs(120),
        stdout_bytes: MAX_FILE_BYTES,
        cancelled: &AtomicBool::new(false),
    };
    let ended = supervise::run_to_end(&mut command, &limits)
        .map_err(|cause| Diagnostic::new(format!("kustomize {cause}")))?;
    if !ended.status.success() {
        let said = ended.said().replace(&*stage.path().to_string_lossy(), "");
        return Err(Diagnostic::new(format!(
            "kustomize: {}",
            redact(&said, &provenance)
        )));
    }
    let mut built = Vec::new();
    for text in decode(ended.stdout)?.split_inclusive("\n---\n") {
        let text = text
            .strip_suffix("---\n")
            .filter(|it| it.ends_with('\n'))
            .unwrap_or(text);
        let values = Reader::new("", "").values(text);
        let values =
            values.map_err(|_| Diagnostic::new("the output of kustomize cannot be read"))?;
        built.extend(
            values
                .into_iter()
                .map(|value| with_origin(value, text, folder)),
        );
    }
    Ok(built)
}

fn with_origin(value: Value, text: &str, folder: &str) -> Built {
    let origin = value["metadata"]["annotations"][ORIGIN]
        .as_str()
        .unwrap_or_default();
    let origin: Value = Reader::new("", "")
        .values(origin)
        .unwrap_or_default()
        .pop()
        .unwrap_or_default();
    let path = origin["path"].as_str().or(origin["configuredIn"].as_str());
    let path = path.and_then(|path| path.strip_prefix("../")?.strip_prefix(COPY));
    Built {
        path: path.unwrap_or(folder).to_owned(),
        text: text.to_owned(),
        value,
    }
}

fn write(file: &Path, bytes: &[u8]) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(file, bytes)
}

fn cannot_stage(error: io::Error) -> Diagnostic {
    let place = std::env::temp_dir();
    Diagnostic::new(format!("cannot work in {}: {error}", place.display()))
}
