//! The checksums of a snapshot's tree, as it was written. They show a disk's damage, and are no defence against
//! someone who may write to the state directory.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::disk::{self, Format};
use crate::object::Checksum;

/// The 32 bytes of the shape, and then each file's two hashes, of 8 bytes each and big-endian.
const FORMAT: Format = Format {
    name: "inventory",
    version: 1,
};

pub struct Inventory {
    /// A checksum of every path, whether it is a file, a folder or a link, and where each link leads.
    shape: Checksum,
    /// Short hashes of each file's path and content, in order. Readers keep them, so they are small.
    files: Vec<(u64, u64)>,
}

impl Inventory {
    /// Reads every file.
    pub fn take(tree: &Path) -> io::Result<Self> {
        let mut files = Vec::new();
        let shape = walk(tree, |path| {
            let content = disk::checksum_of(File::open(tree.join(path))?)?;
            files.push((hash_of(path), content.short()));
            Ok(())
        })?;
        files.sort_unstable();
        Ok(Self { shape, files })
    }

    /// `None` unless the stored one has this checksum.
    pub fn load_beside(tree: &Path, expected: Checksum) -> Option<Self> {
        let bytes = FORMAT.read(&file_beside(tree)).ok()??;
        let (shape, hashes) = bytes.split_first_chunk()?;
        let (pairs, _) = hashes.as_chunks::<8>().0.as_chunks::<2>();
        let pair = |[path, content]: &[[u8; 8]; 2]| {
            (u64::from_be_bytes(*path), u64::from_be_bytes(*content))
        };
        (Checksum::of(&bytes) == expected).then(|| Self {
            shape: Checksum(*shape),
            files: pairs.iter().map(pair).collect(),
        })
    }

    pub(super) fn save_beside(&self, tree: &Path) -> io::Result<()> {
        FORMAT.write(&file_beside(tree), &self.bytes())
    }

    pub fn checksum(&self) -> Checksum {
        Checksum::of(self.bytes())
    }

    /// Lists every folder, and reads no file.
    pub fn has_shape_of(&self, tree: &Path) -> bool {
        walk(tree, |_| Ok(())).is_ok_and(|shape| shape == self.shape)
    }

    /// The short hash of a file's content. `path` starts at the top of the tree, and passes no link.
    pub fn content_of(&self, path: &Path) -> Option<u64> {
        let found = self
            .files
            .binary_search_by_key(&hash_of(path), |(path, _)| *path);
        Some(self.files[found.ok()?].1)
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.shape.0.to_vec();
        for (path, content) in &self.files {
            bytes.extend(path.to_be_bytes());
            bytes.extend(content.to_be_bytes());
        }
        bytes
    }
}

fn file_beside(tree: &Path) -> PathBuf {
    tree.join("../inventory")
}

fn hash_of(path: &Path) -> u64 {
    Checksum::of(path.as_os_str().as_bytes()).short()
}

/// Follows no link. Returns the shape.
fn walk(tree: &Path, mut visit_file: impl FnMut(&Path) -> io::Result<()>) -> io::Result<Checksum> {
    let mut shape = Checksum::default();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(tree.join(&folder))? {
            let entry = entry?;
            let (path, found) = (folder.join(entry.file_name()), entry.file_type()?);
            let mut target = PathBuf::new();
            let kind: &[u8] = if found.is_file() {
                visit_file(&path)?;
                b"file"
            } else if found.is_dir() {
                folders.push(path.clone());
                b"folder"
            } else {
                target = fs::read_link(entry.path())?;
                b"link"
            };
            let [path, target] = [&path, &target].map(|part| part.as_os_str().as_bytes());
            shape.include(&Checksum::of_parts([kind, path, target]));
        }
    }
    Ok(shape)
}
