//! The files of a snapshot, as they are added. Whatever is added, nothing is written or linked outside its folder.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::disk::Allowance;
use crate::transfer::{Failure, OrFail};

/// The limit for all files together, unpacked. No download may be larger either.
pub const MAX_BYTES: u64 = 256 << 20;
/// Files, folders and links.
pub const MAX_ENTRIES: usize = 50_000;
const LONGEST_PATH: usize = 1024;
/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// How many parts there may be in the paths of all links together, and of the links that those lead through.
const MAX_STEPS: usize = 60 * MAX_ENTRIES;
/// What a file system takes for an entry besides its bytes, at most.
const BLOCK: u64 = 4096;
/// A link to this masks a stack.
const MASK: &str = "/dev/null";

/// A revision's files. By default it only checks them, and writes nothing.
#[derive(Default)]
pub struct Tree {
    folder: Option<PathBuf>,
    /// The entries, by their path from the top, with no `.` or empty part.
    entries: BTreeMap<String, Entry>,
    bytes: u64,
    steps: Cell<usize>,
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

    /// Adds a hard link, which names a file that came before it.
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
            self.follow(path)?;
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

    /// Holds the limits against what a reader of these folders meets, who follows every link. Fifteen folders, each
    /// with four links to the one before, show it a billion files.
    pub fn check_as_read(&self, folders: &[PathBuf]) -> Result<(), Failure> {
        let (mut entries, mut bytes) = (0, 0_u64);
        let tops = folders
            .iter()
            .filter_map(|folder| self.resolve(&folder.to_string_lossy()).ok());
        // Each with the links that led to it.
        let mut ahead: Vec<(String, Vec<&str>)> = tops.map(|top| (top, Vec::new())).collect();
        while let Some((top, way)) = ahead.pop() {
            for (path, entry) in self.at_or_below(&top) {
                entries += 1;
                match entry {
                    Entry::Folder => {}
                    Entry::File { size } => bytes = bytes.saturating_add(*size),
                    Entry::Link { .. } => {
                        let target = self.follow(path)?;
                        let way = [&way[..], &[path]].concat();
                        // A reader stops at a link that leads back, as the kernel does after too many.
                        let leads_back =
                            way.iter().any(|link| Path::new(link).starts_with(&target));
                        if !leads_back && way.len() <= MAX_LINKS {
                            ahead.push((target, way));
                        }
                    }
                }
                if let Some(link) = way
                    .first()
                    .filter(|_| entries > MAX_ENTRIES || bytes > MAX_BYTES)
                {
                    return Err(Failure::refused(format!(
                        "through links such as {link} it holds more than the limit of {MAX_ENTRIES} files and folders, or of {} MiB; remove some",
                        MAX_BYTES >> 20
                    )));
                }
            }
        }
        Ok(())
    }

    fn at_or_below<'a>(
        &'a self,
        top: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        let prefix = if top.is_empty() {
            String::new()
        } else {
            format!("{top}/")
        };
        let after = self.entries.range(prefix.clone()..);
        let below = after.take_while(move |(path, _)| path.starts_with(&prefix));
        let all = self.entries.get_key_value(top).into_iter().chain(below);
        all.map(|(path, entry)| (path.as_str(), entry))
    }

    /// Adds the folders above it too. So no entry lies below a link or a file.
    fn insert(&mut self, path: &str, entry: Entry) -> Result<(), Failure> {
        let above = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        let missing: Vec<_> = above
            .take_while(|folder| self.entries.get(*folder) != Some(&Entry::Folder))
            .collect();
        for folder in missing.into_iter().rev() {
            self.insert_one(folder, Entry::Folder)?;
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
        let taken_before = self.room_taken();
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
        let is_folder = entry == Entry::Folder;
        self.entries.insert(path.to_owned(), entry);
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let more = self.room_taken() - taken_before;
        Allowance(folder).ask(taken_before, more).at(folder)?;
        if is_folder {
            fs::create_dir(folder.join(path)).at(folder)?;
        }
        Ok(())
    }

    fn room_taken(&self) -> u64 {
        self.bytes + self.entries.len() as u64 * BLOCK
    }

    fn place_for_file(&self, path: &str) -> Option<PathBuf> {
        let place = self.folder.as_ref()?.join(path);
        // An earlier file of that name.
        let _ = fs::remove_file(&place);
        Some(place)
    }

    fn follow(&self, link: &str) -> Result<String, Failure> {
        self.resolve(link)
            .map_err(|cause| Failure::refused(format!("the link {link} {cause}; remove it")))
    }

    /// Follows a path as the kernel would. Its end need not exist.
    fn resolve(&self, path: &str) -> Result<String, &'static str> {
        const LEADS_OUT: &str = "leads out of the source";
        let mut reached = String::new();
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            self.steps.update(|steps| steps + 1);
            if self.steps.get() > MAX_STEPS {
                return Err("takes too many steps to follow, with the links before it");
            }
            match step {
                "" | "." => continue,
                ".." if reached.is_empty() => return Err(LEADS_OUT),
                ".." => {
                    step_up(&mut reached);
                    continue;
                }
                name if reached.is_empty() => reached.push_str(name),
                name => reached.extend(["/", name]),
            }
            let Some(Entry::Link { target }) = self.entries.get(&reached) else {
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
            step_up(&mut reached);
            ahead.extend(target.rsplit('/'));
        }
        Ok(reached)
    }
}

fn step_up(path: &mut String) {
    path.truncate(path.rfind('/').unwrap_or(0));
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
