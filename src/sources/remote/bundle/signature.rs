//! A bundle's SSH signature, made and checked by `ssh-keygen`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::supervise::{self, Ended};
use crate::transfer::{
    Budget, Cancellation, Failure, OrFail, StallGuard, network_command, read_text,
};

/// ssh-keygen's namespace, so that a signature of a commit or a file by the same key is none of a bundle.
const NAMESPACE: &str = "trueup-bundle";

/// Who has signed.
pub struct Signer {
    /// The key's fingerprint.
    pub key: String,
    /// The key's name in the allowed signers. `None` if it is not among them.
    pub principal: Option<String>,
}

/// It may ask for a passphrase, or use an agent.
pub fn sign(message: &[u8], key: &Path) -> anyhow::Result<Vec<u8>> {
    File::open(key).with_context(|| format!("cannot read the key {}", key.display()))?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("index");
    fs::write(&file, message)?;
    let ended = supervise::command("ssh-keygen")
        .args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"])
        .args([key, &file])
        .stdin(Stdio::inherit())
        .output()
        .context("cannot run ssh-keygen; install OpenSSH's client")?;
    let said = String::from_utf8_lossy(&ended.stderr);
    ensure!(
        ended.status.success(),
        "ssh-keygen cannot sign with {}: {}",
        key.display(),
        said.split_whitespace().collect::<Vec<_>>().join(" ")
    );
    Ok(fs::read(file.with_extension("sig"))?)
}

/// With no files of allowed signers, it checks only that the signature fits the message.
pub fn check(message: &[u8], signature: &[u8], allowed: &[&Path]) -> Result<Signer, Failure> {
    let signer = identify(message, signature, allowed)?;
    if allowed.is_empty() || signer.principal.is_some() {
        return Ok(signer);
    }
    Err(Failure::refused(format!(
        "its signature is by the key {}, which is no allowed signer for `{NAMESPACE}`; sign it with one, or add that key",
        signer.key
    )))
}

/// Fails unless the signature fits the message.
fn identify(message: &[u8], signature: &[u8], allowed: &[&Path]) -> Result<Signer, Failure> {
    let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
    let folder = folder.path();
    let signers: Vec<_> = allowed
        .iter()
        .map(|file| read_text(file))
        .collect::<Result<_, _>>()?;
    fs::write(folder.join("signers"), signers.join("\n") + "\n").at(folder)?;
    fs::write(folder.join("message"), message).at(folder)?;
    fs::write(folder.join("signature"), signature).at(folder)?;

    let fits = ssh_keygen(folder, &["check-novalidate", "-n", NAMESPACE])?;
    let printed = String::from_utf8_lossy(&fits.stdout);
    if !fits.status.success() && !printed.contains("Could not verify") {
        let said = fits.said();
        return Err(Failure::transient(format!(
            "ssh-keygen cannot check its signature: {said}"
        )));
    }
    if !fits.status.success() {
        return Err(Failure::refused(
            "its signature is not valid, so it was changed or damaged",
        ));
    }
    let key = printed
        .split_whitespace()
        .last()
        .unwrap_or_default()
        .to_owned();
    let found = ssh_keygen(folder, &["find-principals", "-f", "signers"])?;
    for principal in String::from_utf8_lossy(&found.stdout).lines() {
        let args = ["verify", "-n", NAMESPACE, "-f", "signers", "-I", principal];
        if ssh_keygen(folder, &args)?.status.success() {
            let principal = Some(principal.to_owned());
            return Ok(Signer { key, principal });
        }
    }
    let principal = None;
    Ok(Signer { key, principal })
}

/// Both in one line of text, so that a box can judge them again once the stick is gone.
pub fn proof(message: &[u8], signature: &[u8]) -> String {
    [message, signature]
        .map(|part| BASE64_STANDARD.encode(part))
        .join(" ")
}

/// Whether the signature in a [`proof`] is by an allowed signer now.
pub fn still_holds(proof: &str, allowed: &[&Path]) -> Result<bool, Failure> {
    let (message, signature) = proof.split_once(' ').unwrap_or_default();
    let [message, signature] =
        [message, signature].map(|part| BASE64_STANDARD.decode(part).unwrap_or_default());
    Ok(identify(&message, &signature, allowed)?.principal.is_some())
}

fn ssh_keygen(folder: &Path, args: &[&str]) -> Result<Ended, Failure> {
    let mut command = network_command("ssh-keygen");
    command
        .arg("-Y")
        .args(args)
        .args(["-s", "signature"])
        .current_dir(folder)
        .stdin(File::open(folder.join("message")).at(folder)?);
    let guard = StallGuard {
        folder,
        budget: Budget::of_answer(0),
        cancellation: &Cancellation::default(),
    };
    guard.run(&mut command)
}
