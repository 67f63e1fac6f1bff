//! A job's inputs as its program must see them: unchanged since they were hashed, and decrypted with SOPS and age.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::encryption::SopsFormat;
use super::error::RenderError;
use super::files::read_file;
use super::input::Input;
use super::stage::Stage;
use crate::diagnostic::Diagnostic;
use crate::host;
use crate::object::text::{MAX_FILE_BYTES, decode};
use crate::programs::Tool;
use crate::supervise::{self, Ended, RunLimits};

const STAGED: &str = ".encrypted";

pub fn copy_inputs(stage: &Stage) -> Result<(), RenderError> {
    for input in &stage.spec.inputs {
        stage.write(&input.staged, &plaintext(stage, input)?)?;
    }
    Ok(())
}

pub fn plaintext(stage: &Stage, input: &Input) -> Result<Vec<u8>, RenderError> {
    let file = read_file(&input.path).map_err(|_| RenderError::Outdated)?;
    if file.digest != input.digest {
        return Err(RenderError::Outdated);
    }
    match input.encrypted {
        Some(format) => decrypt(stage, input, format, file.bytes),
        None => Ok(file.bytes),
    }
}

fn decrypt(
    stage: &Stage,
    input: &Input,
    format: SopsFormat,
    bytes: Vec<u8>,
) -> Result<Vec<u8>, RenderError> {
    let path = &input.path;
    let text = decode(bytes).map_err(|error| RenderError::permanent(error.in_file(path)))?;
    let may_skip = stage.context.config.sops.skip_without_key;
    let stand_in = || stage.context.stand_ins.add(input, format, &text);
    let key = match readable_key(stage, path) {
        Err(_) if may_skip => return Ok(stand_in()),
        Err(error) => {
            return Err(
                without_age(&text).map_or(error, |why| RenderError::permanent(why.in_file(path)))
            );
        }
        Ok(key) => key,
    };
    stage.write(STAGED, text.as_bytes())?;
    let mut command = stage.command(Tool::Sops)?;
    let mut key_file = key;
    if host::gave_up_root() {
        let text = fs::read(key).map_err(|error| stage.io_error(error))?;
        key_file = stage.hand_over(&mut command, &text)?;
    }
    command
        .env("SOPS_AGE_KEY_FILE", key_file)
        .env("SOPS_DISABLE_VERSION_CHECK", "1")
        .arg("--decrypt")
        .args(["--input-type", format.name()])
        .args(["--output-type", format.name()])
        .arg(STAGED);
    let ended = stage.run(&mut command)?;
    if may_skip && has_no_key(&ended) {
        return Ok(stand_in());
    }
    if !ended.status.success() {
        return Err(RenderError::permanent(
            explain(&ended, &text, &format!("in {}", key.display())).in_file(path),
        ));
    }
    Ok(ended.stdout)
}

/// Decrypts one file that belongs to no stack, with this `sops` and any of the age keys in `keys`. The error has no file.
pub fn decrypt_alone(
    sops: &Path,
    keys: &str,
    format: SopsFormat,
    text: &str,
) -> Result<Vec<u8>, Diagnostic> {
    let cannot_run = |cause: String| Diagnostic::new(format!("sops cannot decrypt it: {cause}"));
    let folder = tempfile::tempdir().map_err(|error| cannot_run(error.to_string()))?;
    let staged = folder.path().join(STAGED);
    std::fs::write(&staged, text).map_err(|error| cannot_run(error.to_string()))?;
    let mut command = supervise::command(sops);
    command
        .env_clear()
        .env("HOME", folder.path())
        .env("SOPS_AGE_KEY", keys)
        .env("SOPS_DISABLE_VERSION_CHECK", "1")
        .args(["--config", "/dev/null", "--decrypt"])
        .args(["--input-type", format.name()])
        .args(["--output-type", format.name()])
        .arg(staged);
    let limits = RunLimits {
        time: Duration::from_secs(60),
        stdout_bytes: MAX_FILE_BYTES,
        cancelled: &AtomicBool::new(false),
    };
    let ended = supervise::run_to_end(&mut command, &limits);
    let ended = ended.map_err(|cause| cannot_run(format!("it {cause}")))?;
    match ended.status.success() {
        true => Ok(ended.stdout),
        false => Err(explain(&ended, text, "of this box")),
    }
}

fn readable_key<'a>(stage: &Stage<'a>, path: &str) -> Result<&'a Path, RenderError> {
    let Some(key) = &stage.context.config.sops.age_key_file else {
        let error = Diagnostic::new("it is encrypted with SOPS, and no key is configured")
            .in_file(path)
            .with_remedy("set sops.ageKeyFile in the config");
        return Err(RenderError::permanent(error));
    };
    if let Err(error) = fs::File::open(key) {
        let key = key.display();
        let message =
            format!("it is encrypted with SOPS, and the key {key} cannot be read: {error}");
        let error = Diagnostic::new(message)
            .in_file(path)
            .with_remedy("put the key there, readable by trueup's user");
        return Err(RenderError::Transient(error));
    }
    Ok(key)
}

/// The stderr of sops can quote the file or the key, so none of it is passed on.
fn explain(ended: &Ended, text: &str, whose: &str) -> Diagnostic {
    const TAMPERED: [&str; 3] = ["MAC mismatch", "decrypting tree", "Cannot decrypt MAC"];
    let stderr = ended.said();
    if let Some(why) = without_age(text).filter(|_| has_no_key(ended)) {
        why
    } else if has_no_key(ended) {
        Diagnostic::new(format!("no age key {whose} can decrypt it"))
            .with_remedy("encrypt it for this node's key")
    } else if TAMPERED.iter().any(|sign| stderr.contains(sign)) {
        Diagnostic::new("it was changed after it was encrypted")
            .with_remedy("restore it, and edit it only through sops")
    } else {
        Diagnostic::new(format!("sops cannot read it ({})", ended.status))
            .with_remedy("run `sops decrypt` on it to see why")
    }
}

fn has_no_key(ended: &Ended) -> bool {
    ended.said().contains("Failed to get the data key")
}

/// The error for a file that no age key could decrypt.
fn without_age(text: &str) -> Option<Diagnostic> {
    if text.contains("BEGIN AGE ENCRYPTED FILE") {
        return None;
    }
    let method = if text.contains("BEGIN PGP MESSAGE") {
        "PGP"
    } else {
        "a key service"
    };
    let error = Diagnostic::new(format!(
        "it is encrypted with {method}, and trueup decrypts with age"
    ));
    Some(error.with_remedy("add this node's age key with `sops rotate -i --add-age RECIPIENT`"))
}
