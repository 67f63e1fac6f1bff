//! What an import will write, and what it has to say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Serialize;

use super::secrets::SecretValues;
use crate::diagnostic::Diagnostic;
use crate::render::names::{SKIP, is_ignored, manifest_stem};

pub enum FileContent {
    Bytes(Vec<u8>),
    /// A copy, byte for byte, so that an encrypted file still passes its MAC.
    CopyOf(PathBuf),
}

impl From<String> for FileContent {
    fn from(text: String) -> Self {
        Self::Bytes(text.into_bytes())
    }
}

#[derive(Serialize)]
pub struct ImportedStack {
    pub name: String,
    /// The object or file that it was made from.
    pub from: String,
}

/// An omission, with every other place that has the same one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point<'a> {
    #[serde(flatten)]
    pub first: &'a Diagnostic,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_at: Vec<Place<'a>>,
}

#[derive(Serialize)]
pub struct Place<'a> {
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub object: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub fn of(omission: &'a Diagnostic) -> Self {
        Self {
            file: omission.file.as_deref(),
            line: omission.line,
            object: omission.object.as_deref(),
        }
    }
}

#[derive(Default)]
pub struct Import {
    /// The files, by their paths below the output directory.
    files: BTreeMap<String, FileContent>,
    stacks: BTreeMap<String, String>,
    omissions: Vec<Diagnostic>,
    /// The files that only their owner may read.
    private: BTreeSet<String>,
}

impl Import {
    pub fn stacks(&self) -> Vec<ImportedStack> {
        let stack = |(name, from): (&String, &String)| ImportedStack {
            name: name.clone(),
            from: from.clone(),
        };
        self.stacks.iter().map(stack).collect()
    }

    pub fn points(&self) -> Vec<Point<'_>> {
        let mut points: Vec<Point> = Vec::new();
        for omission in &self.omissions {
            let is_same = |point: &&mut Point| {
                (&point.first.message, &point.first.remedy) == (&omission.message, &omission.remedy)
            };
            match points.iter_mut().find(is_same) {
                Some(point) => point.also_at.push(Place::of(omission)),
                None => points.push(Point {
                    first: omission,
                    also_at: Vec::new(),
                }),
            }
        }
        points
    }

    /// Takes the first of `wishes` that is free, else the last with a number.
    pub(super) fn name_stack(&mut self, wishes: &[String], from: String) -> String {
        let wishes: Vec<_> = wishes.iter().map(|wish| folder_name(wish)).collect();
        let last = wishes.last().cloned().unwrap_or_default();
        let numbered = (2..).map(|number| format!("{last}-{number}"));
        // A folder called `delete` is MicroShift's, and is never read.
        let is_free = |name: &String| {
            !self.stacks.contains_key(name) && !is_ignored(name) && name != "delete"
        };
        let mut names = wishes.into_iter().chain(numbered);
        let name = names.find(is_free).unwrap_or_default();
        self.stacks.insert(name.clone(), from);
        name
    }

    pub(super) fn add_file(&mut self, path: String, content: impl Into<FileContent>) {
        self.files.insert(path, content.into());
    }

    /// The objects of this file or folder are then neither written nor pruned.
    pub(super) fn freeze(&mut self, path: &str) {
        self.add_file(format!("{path}{SKIP}"), String::new());
    }

    pub(super) fn omit(&mut self, omission: Diagnostic) {
        if !self.omissions.contains(&omission) {
            self.omissions.push(omission);
        }
    }

    /// Protects secrets, once all files are added. Those that hold a secret in clear text become private, and each gets
    /// an omission.
    pub(super) fn protect(&mut self, secrets: &SecretValues) {
        for (path, content) in &self.files {
            let bytes = match content {
                FileContent::Bytes(bytes) => bytes.clone(),
                // If it cannot be read, writing says so.
                FileContent::CopyOf(source) => fs::read(source).unwrap_or_default(),
            };
            if secrets.are_in(path, bytes) {
                let omission =
                    Diagnostic::new("it holds a secret in clear text, so only you can read it")
                        .with_remedy("encrypt it with SOPS before you commit it");
                self.omissions.push(omission.in_file(path));
                self.private.insert(path.clone());
            }
        }
    }

    /// Makes all files private once they are added, for files that were made from private ones.
    pub(super) fn keep_all_private(&mut self) {
        self.private.extend(self.files.keys().cloned());
    }

    /// Writes nothing if `out` has any of the names already.
    pub fn write(&self, out: &Path) -> anyhow::Result<()> {
        let taken = self.names_taken_in(out)?;
        if !taken.is_empty() {
            bail!(
                "{} already holds {}, so nothing was written; give --out a new folder",
                out.display(),
                taken.join(", ")
            );
        }
        for (path, content) in &self.files {
            let mode = if self.private.contains(path) {
                0o600
            } else {
                0o777
            };
            let path = out.join(path);
            write_new(&path, content, mode)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn names_taken_in(&self, out: &Path) -> anyhow::Result<Vec<String>> {
        let entries = match fs::read_dir(out) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", out.display()))?,
        };
        let ours: BTreeSet<_> = self.files.keys().map(|path| stack_of(path)).collect();
        let mut taken = Vec::new();
        for entry in entries {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if ours.contains(stack_of(&name)) {
                taken.push(name);
            }
        }
        taken.sort();
        Ok(taken)
    }
}

/// The stack of a path. `shop.yaml` and `shop/` are the same stack.
fn stack_of(path: &str) -> &str {
    match path.split_once('/') {
        Some((folder, _)) => folder,
        None => manifest_stem(path).unwrap_or(path),
    }
}

/// One part of a path, which is never hidden or taken for an editor's backup.
fn folder_name(wish: &str) -> String {
    let plain = wish.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    match plain.trim_matches(['-', '_']) {
        "" => "stack".to_owned(),
        name => name.chars().take(60).collect(),
    }
}

/// Writes a new file. It gets no permission beyond `mode`.
fn write_new(path: &Path, content: &FileContent, mode: u32) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    match content {
        FileContent::Bytes(bytes) => options.mode(mode & 0o666).open(path)?.write_all(bytes),
        FileContent::CopyOf(source) => {
            let mut source = fs::File::open(source)?;
            // A file that only its owner could read stays so.
            options.mode(source.metadata()?.permissions().mode() & mode);
            io::copy(&mut source, &mut options.open(path)?).map(drop)
        }
    }
}
