//! SSH and GPG signatures of commits and tags. git checks them, and only its exit code counts: for a key that is not
//! listed it still prints "Good".

use std::fs;
use std::path::Path;

use super::program::Git;
use crate::disk::create_private_dir;
use crate::object::text::decode;
use crate::sources::remote::fetch::Fetch;
use crate::sources::snapshots::unexpired_signers;
use crate::status::Timestamp;
use crate::transfer::{Failure, OrFail, read_text};

const SIGNERS: &str = "allowed_signers";

/// A git that has been given the keys that are trusted now.
pub struct Verifier<'a>(&'a Git<'a>);

/// What a valid signature says.
pub struct Signature {
    /// The name in the tag, if a tag carries the signature and not its commit.
    pub tag: Option<String>,
    /// The fingerprint.
    pub key: String,
    /// The date in seconds since 1970, as its signer states it.
    pub date: Option<i64>,
}

pub enum Unverified {
    Unsigned,
    BadTag,
    BadCommit,
}

impl<'a> Verifier<'a> {
    pub fn prepare(fetch: &Fetch, git: &'a Git<'a>) -> Result<Self, Failure> {
        let keys = &fetch.source.verify;
        let signers = keys.allowed_signers.as_deref().map(read_text).transpose()?;
        // A clock that has lost its time must not bring back a key that had expired by the current revision.
        let reached = fetch.current().and_then(|it| it.mark.as_ref()?.created);
        let now = Timestamp::now().0.cast_signed().max(reached.unwrap_or(0));
        let signers = unexpired_signers(&signers.unwrap_or_default(), now);
        git.write(SIGNERS, signers.as_bytes())?;
        let home = git.scratch("gnupg");
        create_private_dir(&home).at(&home)?;
        git.write(
            "gnupg/gpg.conf",
            b"batch\nno-autostart\ntrust-model always\n",
        )?;
        if let Some(keyring) = &keys.gpg_keyring {
            import_gpg_keys(git, keyring)?;
        }
        Ok(Self(git))
    }

    /// As [`Self::verify`], for what the server offers under the name `tag`, or with none.
    pub fn require(
        &self,
        offer: &str,
        commit: &str,
        tag: Option<&str>,
    ) -> Result<Signature, Failure> {
        const INVALID: &str = "has no valid signature by a key from `verify`; sign it with one that has not expired, or add its key";
        const UNSIGNED: &str = "is not signed; sign it with a key from `verify`";
        let signed = if tag.is_some() { offer } else { commit };
        let refusal = match (self.verify(signed, commit)?, tag) {
            (Ok(signature), _) => match signature.tag.as_deref().zip(tag) {
                // A signed tag verifies under any ref, so an old release could be offered as a new one.
                Some((signed_as, tag)) if signed_as != tag => {
                    format!("tag {tag} was signed under another name, {signed_as}; sign it again")
                }
                _ => return Ok(signature),
            },
            (Err(Unverified::Unsigned), Some(tag)) => {
                format!("tag {tag}, like its commit {commit}, {UNSIGNED}")
            }
            (Err(Unverified::Unsigned), None) => format!("commit {commit} {UNSIGNED}"),
            (Err(Unverified::BadTag), Some(tag)) => format!("tag {tag} {INVALID}"),
            (Err(_), _) => format!("commit {commit} {INVALID}"),
        };
        Err(Failure::refused(refusal))
    }

    /// `offer` is the commit itself, or the object of an annotated tag. A tag with no signature stands on its commit's.
    pub fn verify(
        &self,
        offer: &str,
        commit: &str,
    ) -> Result<Result<Signature, Unverified>, Failure> {
        if offer != commit {
            let object = self.0.output(&["cat-file", "tag", offer])?;
            if object.contains("\n-----BEGIN ") {
                let signature = self.check("verify-tag", offer)?.map(|key| Signature {
                    tag: Some(header(&object, "tag ").unwrap_or_default().into()),
                    key,
                    date: date(&object, "tagger "),
                });
                return Ok(signature.ok_or(Unverified::BadTag));
            }
        }
        let object = self.0.output(&["cat-file", "commit", commit])?;
        if header(&object, "gpgsig").is_none() {
            return Ok(Err(Unverified::Unsigned));
        }
        let signature = self.check("verify-commit", commit)?.map(|key| Signature {
            tag: None,
            key,
            date: date(&object, "committer "),
        });
        Ok(signature.ok_or(Unverified::BadCommit))
    }

    /// The fingerprint of the key, if the signature is valid.
    fn check(&self, command: &str, object: &str) -> Result<Option<String>, Failure> {
        let signers = format!("gpg.ssh.allowedSignersFile={SIGNERS}");
        let ended = self.0.run(&["-c", &signers, command, "--raw", object])?;
        let said = ended.said();
        if ended.status.success() {
            let of_gpg = said.split_once("VALIDSIG ");
            let (_, rest) = of_gpg
                .or(said.split_once(" key SHA256:"))
                .unwrap_or_default();
            return Ok(Some(rest.split_whitespace().take(1).collect()));
        }
        // A program is missing or too old, or the daemon's user is not in /etc/passwd.
        let is_about_us = |line: &&str| {
            ["cannot run", "is needed for", "No user exists"]
                .iter()
                .any(|sign| line.contains(sign))
        };
        match said.lines().find(is_about_us) {
            Some(cause) => Err(Failure::transient(format!(
                "git cannot check signatures: {cause}"
            ))),
            None => Ok(None),
        }
    }
}

/// What follows `start` in the first header that has it.
fn header<'a>(object: &'a str, start: &str) -> Option<&'a str> {
    let mut headers = object.lines().take_while(|line| !line.is_empty());
    headers.find_map(|line| line.strip_prefix(start))
}

/// The date in a header that ends in `SECONDS ZONE`.
fn date(object: &str, start: &str) -> Option<i64> {
    header(object, start)?.rsplit(' ').nth(1)?.parse().ok()
}

/// The keyring as gpg takes it.
pub fn gpg_keys(keyring: &Path) -> Result<Vec<u8>, Failure> {
    let bytes = fs::read(keyring).at(keyring)?;
    // An export with armour is text, and one without is not.
    let armored = decode(&bytes)
        .ok()
        .filter(|text| text.contains("-----BEGIN PGP"));
    Ok(armored.map_or(bytes, String::into_bytes))
}

fn import_gpg_keys(git: &Git, keyring: &Path) -> Result<(), Failure> {
    git.write("keyring", &gpg_keys(keyring)?)?;
    let ended = git.run_command(git.command("gpg").args(["--quiet", "--import", "keyring"]))?;
    if ended.status.success() {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "gpg finds no public keys in {}; write them with `gpg --export`",
        keyring.display()
    )))
}
