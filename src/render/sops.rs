//! Files encrypted with SOPS and age.

use std::borrow::Cow;
use std::sync::Arc;

use super::input::{Input, InputKind};
use super::job::{Failure, Job, Recipe};
use super::options::Options;
use super::stage::Stage;
use crate::files::{File, names};
use crate::object::Diagnostic;
use crate::object::text::decode;
use crate::programs::Tool;

const CIPHERTEXT: &str = "ENC[AES256_GCM,";

#[derive(Clone, Copy)]
pub enum Format {
    Yaml,
    Json,
    Dotenv,
    Ini,
    Binary,
}

/// How the file is encrypted, if it is.
pub fn format(path: &str, bytes: &[u8]) -> Option<Format> {
    // Every manifest comes this way, so UTF-8 is not copied.
    let text = match str::from_utf8(bytes) {
        Ok(text) => Cow::Borrowed(text.trim_start_matches('\u{feff}')),
        Err(_) => Cow::Owned(decode(bytes).ok()?),
    };
    if !text.contains(CIPHERTEXT) {
        return None;
    }
    if text.trim_start().starts_with('{') {
        let root: serde_json::Map<_, _> = serde_json::from_str(&text).ok()?;
        let wrapped = root.len() == 2 && root.get("data").is_some_and(|data| data.is_string());
        let binary = wrapped && !names::split(path).1.to_lowercase().ends_with(".json");
        return root.contains_key("sops").then_some(if binary {
            Format::Binary
        } else {
            Format::Json
        });
    }
    text.lines().find_map(|line| match line.trim_end() {
        "sops:" => Some(Format::Yaml),
        "[sops]" => Some(Format::Ini),
        line => line.starts_with("sops_mac=").then_some(Format::Dotenv),
    })
}

/// For one file of a plain stack.
pub fn job(path: &Arc<str>, file: &File, options: &Arc<Options>) -> Arc<Job> {
    let inputs = vec![Input::new(path, String::new(), InputKind::Manifest, file)];
    Arc::new(Job {
        key: file.digest,
        recipe: Recipe::Sops,
        inputs,
        ..Job::new(path, options)
    })
}

pub fn render(stage: &Stage) -> Result<String, Failure> {
    stage.text(stage.content(&stage.job.inputs[0])?)
}

pub fn decrypt(
    stage: &Stage,
    path: &str,
    format: Format,
    bytes: Vec<u8>,
) -> Result<Vec<u8>, Failure> {
    let diagnostic =
        |message: String, remedy: &str| Diagnostic::new(message).in_file(path).with_remedy(remedy);
    let Some(key) = &stage.workshop.config.sops.age_key_file else {
        let message = "it is encrypted with SOPS, and no key is configured".to_owned();
        return Err(Failure::Lasting(vec![diagnostic(
            message,
            "set sops.ageKeyFile in the config",
        )]));
    };
    if let Err(error) = std::fs::File::open(key) {
        let message = format!(
            "it is encrypted with SOPS, and the key {} cannot be read: {error}",
            key.display()
        );
        return Err(Failure::Passing(diagnostic(
            message,
            "put the key there, readable by trueup's user",
        )));
    }
    let name = match format {
        Format::Yaml => "yaml",
        Format::Json => "json",
        Format::Dotenv => "dotenv",
        Format::Ini => "ini",
        Format::Binary => "binary",
    };
    let text =
        decode(bytes).map_err(|diagnostic| Failure::Lasting(vec![diagnostic.in_file(path)]))?;
    stage.write(".encrypted", text.as_bytes())?;
    let mut command = stage.command(Tool::Sops)?;
    command
        .env("SOPS_AGE_KEY_FILE", key)
        .env("SOPS_DISABLE_VERSION_CHECK", "1");
    let ended = stage.run(command.args([
        "--decrypt",
        "--input-type",
        name,
        "--output-type",
        name,
        ".encrypted",
    ]))?;
    if ended.status.success() {
        return Ok(ended.stdout);
    }
    // Its own words can quote the file or the key, so only their gist is passed on.
    let said = ended.said();
    Err(Failure::Lasting(vec![
        if said.contains("Failed to get the data key") {
            diagnostic(
                format!("no age key in {} can decrypt it", key.display()),
                "encrypt it for this node's key",
            )
        } else if said.contains("MAC mismatch")
            || said.contains("decrypting tree")
            || said.contains("Cannot decrypt MAC")
        {
            diagnostic(
                "it was changed after it was encrypted".into(),
                "restore it, and edit it only through sops",
            )
        } else {
            diagnostic(
                format!("sops cannot read it ({})", ended.status),
                "run `sops decrypt` on it to see why",
            )
        },
    ]))
}
