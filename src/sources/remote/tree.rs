//! The files of a snapshot, as they are added. Whatever is added, nothing is written or linked outside its folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::transfer::{Failure, OrFail};

/// Of all files together, unpacked. No download may be larger either.
pub const MAX_BYTES: u64 = 256 << 20;
/// Files, folders and links.
pub const MAX_ENTRIES: usize = 50_000;
const LONGEST_PATH: usize = 1024;
/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// A link to this masks a stack.
const MASK: &str = "/dev/null";

/// By default it only checks, and writes nothing.
#[derive(Default)]
pub struct Tree {
    folder: Option<PathBuf>,
    /// By the path from the top, with no `.` or empty part.
    entries: BTreeMap<String, Entry>,
    bytes: u64,
}

#[derive(PartialEq)]
enum Entry {
    Folder,
    File { size: u64 },
    Link { target: String },
}

impl Tree {
    /// `folder` is empty.
    pub fn writing_to(folder: PathBuf) -> Self {
        Self {
            folder: Some(folder),
            ..Self::default()
        }
    }

    pub fn add_folder(&mut self, name: &str) -> Result<(), Failure> {
        let path = normalize(name)?;
        if path.is_empty() {
            return Ok(());
        }
        self.insert(&path, Entry::Folder)
    }

    /// Reads all of `content`, which has this size.
    pub fn add_file(
        &mut self,
        name: &str,
        size: u64,
        content: &mut dyn Read,
    ) -> Result<(), Failure> {
        let path = normalize(name)?;
        self.insert(&path, Entry::File { size })?;
        let mut content = content.take(size);
        let copied = match self.place_for_file(&path) {
            Some(place) => File::create_new(&place)
                .and_then(|mut file| io::copy(&mut content, &mut file))
                .at(&place)?,
            None => io::copy(&mut content, &mut io::sink()).map_err(damaged)?,
        };
        if copied < size {
            return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }

    /// For a hard link, which names a file that came before it.
    pub fn add_copy(&mut self, name: &str, original: &str) -> Result<(), Failure> {
        let (path, original) = (normalize(name)?, normalize(original)?);
        let Some(&Entry::File { size }) = self.entries.get(&original) else {
            return Err(Failure::refused(format!(
                "{path} is a hard link to no file in it"
            )));
        };
        if path == original {
            return Ok(());
        }
        self.insert(&path, Entry::File { size })?;
        if let Some((place, folder)) = self.place_for_file(&path).zip(self.folder.as_ref()) {
            fs::copy(folder.join(original), &place).at(&place)?;
        }
        Ok(())
    }

    pub fn add_link(&mut self, name: &str, target: &str) -> Result<(), Failure> {
        let path = normalize(name)?;
        if target.is_empty() || target.len() > LONGEST_PATH || target.contains('\0') {
            return Err(Failure::refused(format!(
                "the link {path} has no usable target"
            )));
        }
        let target = target.to_owned();
        self.insert(&path, Entry::Link { target })
    }

    /// Checks where the links lead, which only the whole tree shows, and then writes them.
    pub fn finish(&self) -> Result<(), Failure> {
        if self.files().next().is_none() {
            return Err(Failure::refused("it holds no file"));
        }
        for (path, entry) in &self.entries {
            let Entry::Link { target } = entry else {
                continue;
            };
            self.resolve(path)
                .map_err(|cause| Failure::refused(format!("the link {path} {cause}; remove it")))?;
            if let Some(folder) = &self.folder {
                symlink(target, folder.join(path)).at(folder)?;
            }
        }
        Ok(())
    }

    /// The paths of all but its folders.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let files = self
            .entries
            .iter()
            .filter(|(_, entry)| **entry != Entry::Folder);
        files.map(|(path, _)| path.as_str())
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        let resolved = self.resolve(&path.to_string_lossy());
        resolved
            .is_ok_and(|path| path.is_empty() || self.entries.get(&path) == Some(&Entry::Folder))
    }

    /// Adds the folders above it too. So no entry lies below a link or a file.
    fn insert(&mut self, path: &str, entry: Entry) -> Result<(), Failure> {
        for (end, _) in path.match_indices('/') {
            self.insert_one(&path[..end], Entry::Folder)?;
        }
        self.insert_one(path, entry)
    }

    fn insert_one(&mut self, path: &str, entry: Entry) -> Result<(), Failure> {
        match (self.entries.get(path), &entry) {
            (Some(known), _) if *known == Entry::Folder && entry == Entry::Folder => return Ok(()),
            // As with tar, the later file wins.
            (Some(Entry::File { .. }), Entry::File { .. }) => {}
            (None, _) if !path.is_empty() => {}
            _ => {
                let message =
                    format!("it holds `{path}` twice, or has files below a link of that name");
                return Err(Failure::refused(message));
            }
        }
        if let Entry::File { size } = entry {
            self.bytes = self.bytes.saturating_add(size);
        }
        if self.bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(Failure::refused(format!(
                "it unpacks to more than the limit of {limit} MiB"
            )));
        }
        if self.entries.len() >= MAX_ENTRIES {
            return Err(too_many_entries());
        }
        if let (Some(folder), Entry::Folder) = (&self.folder, &entry) {
            fs::create_dir(folder.join(path)).at(folder)?;
        }
        self.entries.insert(path.to_owned(), entry);
        Ok(())
    }

    fn place_for_file(&self, path: &str) -> Option<PathBuf> {
        let place = self.folder.as_ref()?.join(path);
        // An earlier file of that name.
        let _ = fs::remove_file(&place);
        Some(place)
    }

    /// Follows a path as the kernel would. Its end need not exist.
    fn resolve(&self, path: &str) -> Result<String, &'static str> {
        const LEADS_OUT: &str = "leads out of the source";
        let mut reached = Vec::new();
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            match step {
                "" | "." => continue,
                ".." => {
                    reached.pop().ok_or(LEADS_OUT)?;
                    continue;
                }
                name => reached.push(name),
            }
            let Some(Entry::Link { target }) = self.entries.get(&reached.join("/")) else {
                continue;
            };
            if target == MASK && ahead.is_empty() {
                return Ok(MASK.into());
            }
            if target.starts_with('/') {
                return Err(LEADS_OUT);
            }
            links += 1;
            if links > MAX_LINKS {
                return Err("leads round in a loop");
            }
            reached.pop();
            ahead.extend(target.rsplit('/'));
        }
        Ok(reached.join("/"))
    }
}

fn normalize(name: &str) -> Result<String, Failure> {
    if name.len() > LONGEST_PATH || name.contains('\0') {
        return Err(Failure::refused(format!(
            "a name in it has a NUL byte, or is longer than the limit of {LONGEST_PATH} bytes"
        )));
    }
    let parts: Vec<_> = name
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if name.starts_with('/') || parts.contains(&"..") {
        return Err(Failure::refused(format!(
            "the path {name} leads out of the source"
        )));
    }
    Ok(parts.join("/"))
}

pub fn too_many_entries() -> Failure {
    Failure::refused(format!(
        "it holds more than the limit of {MAX_ENTRIES} files and folders"
    ))
}

/// The tar reader's errors can quote whatever bytes it met, so only their kind is told.
pub fn damaged(error: io::Error) -> Failure {
    Failure::refused(match error.kind() {
        io::ErrorKind::UnexpectedEof => "the archive is cut short",
        _ => "it is damaged, or is no .tar.gz",
    })
}
