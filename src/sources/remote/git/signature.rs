//! SSH and GPG signatures of commits and tags. git checks them, and only its exit code counts: for a key that is not
//! listed it still prints "Good".

use std::fs;
use std::path::Path;

use super::program::Git;
use crate::config::Verify;
use crate::disk::create_private_dir;
use crate::object::text::decode;
use crate::transfer::{Failure, OrFail};

const SIGNERS: &str = "allowed_signers";

/// What carried the signature.
#[derive(PartialEq)]
pub enum Signed {
    Tag,
    Commit,
}

/// `offer` is the commit itself, or the object of an annotated `tag`. A tag with no signature stands on its commit's.
pub fn verify(
    git: &Git,
    keys: &Verify,
    offer: &str,
    commit: &str,
    tag: Option<&str>,
) -> Result<Signed, Failure> {
    install_keys(git, keys)?;
    if let Some(tag) = tag.filter(|_| offer != commit) {
        let object = git.output(&["cat-file", "tag", offer])?;
        if object.contains("\n-----BEGIN ") {
            check(git, "verify-tag", offer, &format!("tag {tag}"))?;
            check_name(&object, tag)?;
            return Ok(Signed::Tag);
        }
    }
    let object = git.output(&["cat-file", "commit", commit])?;
    if !headers(&object).any(|header| header.starts_with("gpgsig")) {
        let subject = match tag {
            Some(tag) => format!("tag {tag}, like its commit {commit},"),
            None => format!("commit {commit}"),
        };
        return Err(Failure::refused(format!(
            "{subject} is not signed; sign it with a key from `verify`"
        )));
    }
    check(git, "verify-commit", commit, &format!("commit {commit}"))?;
    Ok(Signed::Commit)
}

fn headers(object: &str) -> impl Iterator<Item = &str> {
    object.lines().take_while(|line| !line.is_empty())
}

/// A signed tag verifies under any ref, so an old release could be offered as a new one.
fn check_name(object: &str, tag: &str) -> Result<(), Failure> {
    let signed_as = headers(object).find_map(|header| header.strip_prefix("tag "));
    if signed_as == Some(tag) {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "tag {tag} was signed under another name, {}; sign it again",
        signed_as.unwrap_or_default()
    )))
}

fn check(git: &Git, command: &str, object: &str, subject: &str) -> Result<(), Failure> {
    let signers = format!("gpg.ssh.allowedSignersFile={SIGNERS}");
    let ended = git.run(&["-c", &signers, command, object])?;
    if ended.status.success() {
        return Ok(());
    }
    let said = ended.said();
    // A program is missing or too old, or the daemon's user is not in /etc/passwd.
    let is_about_us = |line: &&str| {
        ["cannot run", "is needed for", "No user exists"]
            .iter()
            .any(|sign| line.contains(sign))
    };
    if let Some(cause) = said.lines().find(is_about_us) {
        return Err(Failure::transient(format!(
            "git cannot check signatures: {cause}"
        )));
    }
    Err(Failure::refused(format!(
        "{subject} has no valid signature by a key from `verify`; sign it with one, or add its key"
    )))
}

fn install_keys(git: &Git, keys: &Verify) -> Result<(), Failure> {
    match &keys.allowed_signers {
        Some(file) => git.copy_text(file, SIGNERS)?,
        None => git.write(SIGNERS, b"")?,
    }
    let home = git.scratch("gnupg");
    create_private_dir(&home).at(&home)?;
    git.write(
        "gnupg/gpg.conf",
        b"batch\nno-autostart\ntrust-model always\n",
    )?;
    match &keys.gpg_keyring {
        Some(keyring) => import_gpg_keys(git, keyring),
        None => Ok(()),
    }
}

fn import_gpg_keys(git: &Git, keyring: &Path) -> Result<(), Failure> {
    let bytes = fs::read(keyring).at(keyring)?;
    // An export with armour is text, and one without is not.
    let armored = decode(&bytes)
        .ok()
        .filter(|text| text.contains("-----BEGIN PGP"));
    git.write("keyring", &armored.map_or(bytes, String::into_bytes))?;
    let ended = git.run_command(git.command("gpg").args(["--quiet", "--import", "keyring"]))?;
    if ended.status.success() {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "gpg finds no public keys in {}; write them with `gpg --export`",
        keyring.display()
    )))
}
