//! How a format finds and reads a stack's files.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::object::text::MAX_FILE_BYTES;

/// The files around one stack. A format gathers its inputs through this and nothing else, because the caller watches
/// all that is looked at, present or absent, and so learns when the stack must be read again.
pub trait StackFiles {
    /// What is at `path`, which need not exist. `way` leads to it from `start`, a folder that was looked at before.
    fn track(&mut self, start: &str, way: &str, path: &str) -> PathKind;

    /// Fails as busy while someone writes the file.
    fn load(&mut self, path: &str) -> Result<FileContent, ReadFailure>;

    /// The folder's path, with every link resolved.
    fn real_path(&mut self, folder: &str) -> Result<String, ReadFailure>;

    /// Every file below the folder that neither `is_left_out` nor a `.trueupignore` covers, in path order.
    fn walk(&mut self, folder: &str, is_left_out: PathFilter) -> Vec<(String, WalkEntry)>;

    /// Whether these files are all that the stack may use, so that its program must fetch nothing.
    fn is_confined(&self) -> bool {
        false
    }
}

/// A function that takes a path, and whether that is a folder.
pub type PathFilter<'a> = &'a dyn Fn(&str, bool) -> bool;

/// What a path leads to, through any links.
#[derive(Clone, Debug, PartialEq)]
pub enum PathKind {
    File,
    Folder {
        linked: bool,
    },
    /// A link to `/dev/null`.
    Masked,
    Absent,
    /// A FIFO, a socket or a device.
    Special,
    Broken(Box<Diagnostic>),
}

/// A folder's names, in order.
pub type Listing = Vec<(String, PathKind)>;

pub enum WalkEntry {
    File,
    /// It has a `.skip`. The path is that of the file or folder, which need not exist.
    Frozen,
    Unreadable(ReadFailure),
}

pub struct FileContent {
    pub bytes: Vec<u8>,
    pub digest: Checksum,
}

impl FileContent {
    /// Whether it is what git stores in the place of a file in LFS.
    pub fn is_lfs_pointer(&self) -> bool {
        self.bytes.len() < 1024
            && self
                .bytes
                .starts_with(b"version https://git-lfs.github.com/spec/")
            && String::from_utf8_lossy(&self.bytes).contains("\noid sha256:")
    }
}

#[derive(Clone, Debug)]
pub enum ReadFailure {
    /// This path is being written or replaced, and will be looked at again.
    Busy(Box<str>),
    Failed(Vec<Diagnostic>),
}

impl From<Diagnostic> for ReadFailure {
    fn from(error: Diagnostic) -> Self {
        Self::Failed(vec![error])
    }
}

impl From<Vec<Diagnostic>> for ReadFailure {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self::Failed(errors)
    }
}

/// A regular file, and its metadata when it was opened.
pub struct OpenFile<'a> {
    path: &'a str,
    pub handle: fs::File,
    pub metadata: Metadata,
}

impl<'a> OpenFile<'a> {
    pub fn open(path: &'a str) -> Result<Self, ReadFailure> {
        let failure = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::WouldBlock => ReadFailure::Busy(path.into()),
            _ => unreadable(path, &error).into(),
        };
        // Without O_NONBLOCK, a FIFO put in the file's place would hold this thread for ever.
        let handle = fs::File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)
            .map_err(failure)?;
        let metadata = handle.metadata().map_err(failure)?;
        if !metadata.is_file() {
            return Err(not_a_file(path).into());
        }
        Ok(Self {
            path,
            handle,
            metadata,
        })
    }

    pub fn read(&self) -> Result<FileContent, ReadFailure> {
        let length = self.metadata.len();
        if length > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            let error =
                Diagnostic::new(format!("the file is larger than the limit of {limit} MiB"));
            return Err(error.in_file(self.path).with_remedy("split it").into());
        }
        let mut bytes = Vec::with_capacity(length as usize);
        (&self.handle)
            .take(length)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(self.path, &error))?;
        Ok(FileContent {
            digest: Checksum::of(&bytes),
            bytes,
        })
    }
}

/// Reads a file with no regard for writers, so the caller compares the digest if that matters.
pub fn read_file(path: &str) -> Result<FileContent, ReadFailure> {
    OpenFile::open(path)?.read()
}

/// Whether the folder has this name. A masked one does not count, and a dangling link is an error.
pub fn lists(listing: &Listing, wanted: &str) -> Result<bool, ReadFailure> {
    match listing.iter().find(|(name, _)| name == wanted) {
        None | Some((_, PathKind::Masked | PathKind::Absent)) => Ok(false),
        Some((_, PathKind::Broken(error))) => Err((**error).clone().into()),
        Some(_) => Ok(true),
    }
}

/// Whether a file holds nothing but zeros and white space, after any byte-order mark.
pub fn is_blank(bytes: &[u8]) -> bool {
    let start = encoding_rs::Encoding::for_bom(bytes).map_or(0, |(_, length)| length);
    bytes[start..]
        .iter()
        .all(|byte| *byte == 0 || byte.is_ascii_whitespace())
}

pub fn lfs_pointer(path: &str) -> Diagnostic {
    Diagnostic::new("this is only a pointer to a file in Git LFS, and those are not fetched")
        .in_file(path)
        .with_remedy("take it out of LFS in .gitattributes, and commit the file itself")
}

pub fn not_a_file(path: &str) -> Diagnostic {
    Diagnostic::new("this is not a regular file")
        .in_file(path)
        .with_remedy("remove or rename it")
}

pub fn unreadable(path: &str, error: &io::Error) -> Diagnostic {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "let trueup's user read it",
        ErrorKind::NotFound => "restore it",
        _ => "check the path and its disk",
    };
    Diagnostic::new(format!("cannot be read: {error}"))
        .in_file(path)
        .with_remedy(remedy)
}
