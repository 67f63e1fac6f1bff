//! The signature of a commit or a tag, checked by the programs that git would ask.

use std::fs::{self, File};
use std::path::Path;

use crate::config::Verify;
use crate::host;
use crate::sources::remote::git::gpg_keys;
use crate::sources::snapshots::unexpired_signers;
use crate::status::Timestamp;
use crate::supervise::Ended;
use crate::transfer::{
    Budget, Cancellation, Failure, OrFail, StallGuard, network_command, read_text,
};

pub struct Signed {
    /// The object without its signature.
    payload: Vec<u8>,
    signature: Vec<u8>,
    pub date: Option<i64>,
}

/// What follows `start` in the first header that has it.
pub fn header(object: &[u8], start: &str) -> Option<String> {
    let text = String::from_utf8_lossy(object);
    let mut headers = text.lines().take_while(|line| !line.is_empty());
    headers.find_map(|line| Some(line.strip_prefix(start)?.into()))
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

impl Signed {
    /// A tag's signature ends its message.
    pub fn tag(object: &[u8]) -> Option<Self> {
        let lines: Vec<_> = lines(object).collect();
        let start = lines
            .iter()
            .rposition(|it| it.starts_with(b"-----BEGIN "))?;
        let (payload, signature) = lines.split_at(start);
        Some(Self::new(payload.concat(), signature.concat(), "tagger "))
    }

    /// A commit's is a header, whose further lines start with a space. Its name tells the kind of the ids.
    pub fn commit(object: &[u8], id_length: usize) -> Option<Self> {
        let name: &[u8] = match id_length {
            40 => b"gpgsig ",
            _ => b"gpgsig-sha256 ",
        };
        let (mut payload, mut signature) = (Vec::new(), Vec::new());
        let (mut is_in_message, mut is_in_signature) = (false, false);
        for line in lines(object) {
            is_in_message |= line == b"\n";
            let start = if is_in_signature { b" " } else { name };
            let part = line.strip_prefix(start).filter(|_| !is_in_message);
            is_in_signature = part.is_some();
            match part {
                Some(part) => signature.extend(part),
                None => payload.extend(line),
            }
        }
        (!signature.is_empty()).then(|| Self::new(payload, signature, "committer "))
    }

    fn new(payload: Vec<u8>, signature: Vec<u8>, dated: &str) -> Self {
        let date = header(&payload, dated).and_then(|it| it.rsplit(' ').nth(1)?.parse().ok());
        Self {
            payload,
            signature,
            date,
        }
    }

    /// `folder` is private and empty.
    pub fn check(&self, keys: &Verify, folder: &Path) -> Result<(), Failure> {
        fs::write(folder.join("payload"), &self.payload).at(folder)?;
        fs::write(folder.join("signature"), &self.signature).at(folder)?;
        let is_ssh = self.signature.starts_with(b"-----BEGIN SSH");
        let is_valid = match (&keys.allowed_signers, &keys.gpg_keyring) {
            (Some(signers), _) if is_ssh => self.is_by_ssh_key(signers, folder)?,
            (_, Some(keyring)) if !is_ssh => is_by_gpg_key(keyring, folder)?,
            _ => false,
        };
        let refusal = || Failure::refused("it has no valid signature by a key from `verify`");
        is_valid.then_some(()).ok_or_else(refusal)
    }

    fn is_by_ssh_key(&self, signers: &Path, folder: &Path) -> Result<bool, Failure> {
        let signers = unexpired_signers(&read_text(signers)?, Timestamp::now().0.cast_signed());
        fs::write(folder.join("signers"), signers).at(folder)?;
        // git judges `valid-after` and certificates by the signer's date too.
        let date = jiff::Timestamp::from_second(self.date.unwrap_or(0)).unwrap_or_default();
        let date = date.to_zoned(host::time_zone());
        let time = format!("-Overify-time={}", date.strftime("%Y%m%d%H%M%S"));
        let ssh_keygen = |args: &[&str]| {
            let common = ["-f", "signers", "-s", "signature", &time];
            run(folder, "ssh-keygen", &[&["-Y"], args, &common].concat())
        };
        let found = ssh_keygen(&["find-principals"])?;
        for principal in String::from_utf8_lossy(&found.stdout).lines() {
            let ended = ssh_keygen(&["verify", "-n", "git", "-I", principal])?;
            if ended.status.success() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_by_gpg_key(keyring: &Path, folder: &Path) -> Result<bool, Failure> {
    fs::write(folder.join("keyring"), gpg_keys(keyring)?).at(folder)?;
    let gpg = |args: &[&str]| {
        let common = ["--homedir=.", "--batch", "--no-autostart"];
        run(folder, "gpg", &[&common, args].concat())
    };
    gpg(&["--import", "keyring"])?;
    let ended = gpg(&["--status-fd=1", "--verify", "signature", "payload"])?;
    // It exits with 0 for a key that has expired or was revoked, too.
    let is_good = lines(&ended.stdout).any(|line| line.starts_with(b"[GNUPG:] GOODSIG "));
    Ok(ended.status.success() && is_good)
}

fn run(folder: &Path, program: &str, args: &[&str]) -> Result<Ended, Failure> {
    let payload = File::open(folder.join("payload")).at(folder)?;
    let guard = StallGuard {
        folder,
        budget: Budget::of_answer(16 << 20),
        cancellation: &Cancellation::default(),
    };
    let mut command = network_command(program);
    guard.run(command.args(args).current_dir(folder).stdin(payload))
}
