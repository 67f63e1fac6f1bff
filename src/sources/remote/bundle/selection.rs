//! Which files of a folder go into a bundle. Whoever finds the stick can read them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use ignore::WalkBuilder;

use crate::object::text;
use crate::render::names::IGNORE;
use crate::supervise;

/// No file of keys is larger.
const LARGEST_KEY_FILE: u64 = 1 << 20;

/// The paths below `top` that no `.gitignore` or `.trueupignore` names, and those that git tracks even so. A checkout
/// thus gives the same files as its commit. Each folder comes before what it holds.
pub fn select(top: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    let tracked = tracked_by_git(top);
    let mut walk = WalkBuilder::new(top);
    walk.hidden(false)
        .ignore(false)
        .add_custom_ignore_filename(IGNORE)
        .filter_entry(|entry| entry.file_name() != ".git");
    if !top.ancestors().any(|folder| folder.join(".git").exists()) {
        walk.require_git(false).parents(false).git_global(false);
    }
    let mut selected = BTreeSet::new();
    for entry in walk.build() {
        selected.insert(entry?.path().strip_prefix(top)?.to_owned());
    }
    for path in tracked {
        if top.join(&path).symlink_metadata().is_ok() {
            selected.extend(path.ancestors().map(Path::to_owned));
        }
    }
    warn_of_the_rest(top, &selected)?;
    selected.remove(Path::new(""));
    Ok(selected)
}

/// None outside a checkout, or with no git.
fn tracked_by_git(top: &Path) -> Vec<PathBuf> {
    let mut git = supervise::command("git");
    let listed = git.args(["ls-files", "-z"]).current_dir(top).output();
    let listed = listed.map(|ended| ended.stdout).unwrap_or_default();
    let paths = listed.split(|byte| *byte == 0);
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

/// A manifest that is missing is an order to delete its objects, so nothing is left out in silence.
fn warn_of_the_rest(top: &Path, selected: &BTreeSet<PathBuf>) -> anyhow::Result<()> {
    let is_folder = |path: &&PathBuf| {
        top.join(path)
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir())
    };
    for folder in selected.iter().filter(is_folder) {
        for entry in fs::read_dir(top.join(folder))? {
            let path = folder.join(entry?.file_name());
            if !selected.contains(&path) && !path.ends_with(".git") {
                tracing::warn!(
                    "{path:?} is left out, since an ignore file names it and git does not track it"
                );
            }
        }
    }
    Ok(())
}

/// The key that signs the bundle is among these, under whatever name.
pub fn refuse_private_key(file: &Path, name: &Path) -> anyhow::Result<()> {
    if file.metadata()?.len() > LARGEST_KEY_FILE {
        return Ok(());
    }
    let bytes = fs::read(file)?;
    ensure!(
        !holds_private_key(&text::peek(&bytes).unwrap_or_default()),
        "{} holds a private key, which whoever finds the bundle could read; move it away, list it in .gitignore, or encrypt it with SOPS",
        name.display()
    );
    Ok(())
}

/// Whether it holds a key in PEM, or as age writes it. A chart's comments and manuals often show such lines, but with
/// no key after them.
fn holds_private_key(text: &str) -> bool {
    let is_data = |line: &str| {
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        line.len() >= 40 && line.chars().all(is_base64)
    };
    let lines: Vec<_> = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim_end)
        .collect();
    lines.iter().enumerate().any(|(number, line)| {
        let is_pem = line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY");
        // A few headers may come first.
        let has_data = || lines[number..].iter().take(6).any(|line| is_data(line));
        let of_age = line.strip_prefix("AGE-SECRET-KEY-");
        (is_pem && has_data()) || of_age.is_some_and(|key| is_data(key.trim_start_matches("PQ-")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_told_from_a_certificate_and_from_talk_of_keys() {
        for (text, expected) in [
            ("-----BEGIN OPENSSH PRIVATE KEY-----\nDATA\n", true),
            ("\u{feff}-----BEGIN PRIVATE KEY-----\r\nDATA\r\n", true),
            (
                "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4\nDEK-Info: a\n\nDATA\n",
                true,
            ),
            ("-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nDATA\n", true),
            (
                "-----BEGIN CERTIFICATE-----\nDATA\n-----BEGIN EC PRIVATE KEY-----\nDATA\n",
                true,
            ),
            ("# public key: age1\nAGE-SECRET-KEY-DATA\n", true),
            ("-----BEGIN CERTIFICATE-----\nDATA\n", false),
            (
                "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----\n",
                false,
            ),
            ("# -----BEGIN PRIVATE KEY-----\n# DATA\n", false),
            ("AGE-SECRET-KEY-...\n", false),
        ] {
            let text = text.replace("DATA", &"1A".repeat(32));
            assert_eq!(holds_private_key(&text), expected, "{text}");
        }
    }
}
