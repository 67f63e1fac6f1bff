//! Reading a file only when nobody is writing it.

use std::fs::{self, Metadata};
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, SystemTime};

use super::observer::{Observer, not_a_file, unreadable};
use crate::object::text::MAX_FILE_BYTES;
use crate::object::{Checksum, Diagnostic};

/// How long a file must lie still when neither an event nor the kernel tells whether its writer is done.
const REST: Duration = Duration::from_millis(150);

const MAX_REMEMBERED: usize = 50_000;

pub struct File {
    pub bytes: Vec<u8>,
    pub digest: Checksum,
}

/// Why there is nothing to go on yet.
#[derive(Clone, Debug)]
pub enum Unread {
    /// It is being written or replaced, and will be looked at again.
    Busy(Box<str>),
    Failed(Vec<Diagnostic>),
}

impl From<Diagnostic> for Unread {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Failed(vec![diagnostic])
    }
}

impl From<Vec<Diagnostic>> for Unread {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self::Failed(diagnostics)
    }
}

impl Observer<'_> {
    /// `known` is the digest of the last reading; such content needs no second thought.
    pub fn read(&mut self, path: &str, known: Option<u64>) -> Result<File, Unread> {
        let read = self.read_at_rest(path, known);
        if let Err(Unread::Busy(_)) = read {
            self.watcher.recheck(&self.owner, path);
        }
        read
    }

    /// For files whose readers keep no digest.
    pub fn load(&mut self, path: &str) -> Result<File, Unread> {
        let key = Checksum::of(path).short();
        let file = self.read(path, self.watcher.loaded.get(&key).copied())?;
        // Paths come and go over the years. To forget one costs only a second look for its writer.
        if self.watcher.loaded.len() >= MAX_REMEMBERED {
            self.watcher.loaded.clear();
        }
        self.watcher.loaded.insert(key, file.digest.short());
        Ok(file)
    }

    pub fn filled(&mut self) -> &mut super::Filled {
        &mut self.watcher.filled
    }

    /// For a folder that could not be listed.
    pub fn unlisted(&mut self, folder: &str, error: &std::io::Error) -> Unread {
        if error.kind() != ErrorKind::NotFound {
            return unreadable(folder, error).into();
        }
        self.watcher.recheck(&self.owner, folder);
        Unread::Busy(folder.into())
    }

    fn read_at_rest(&mut self, path: &str, known: Option<u64>) -> Result<File, Unread> {
        let busy = || Err(Unread::Busy(path.into()));
        let (handle, before) = open(path)?;
        if self.watcher.is_writing(path) && has_writer(&handle) != Some(false) {
            return busy();
        }
        let file = contents(path, &handle, &before)?;
        if known == Some(file.digest.short()) {
            return Ok(file);
        }
        let writer = has_writer(&handle);
        if writer.is_none() && self.watcher.is_engaged() && !self.watcher.announced.contains(path) {
            let changed = SystemTime::UNIX_EPOCH
                + Duration::new(before.ctime().max(0) as u64, before.ctime_nsec() as u32);
            std::thread::sleep(
                changed
                    .elapsed()
                    .map_or(Duration::ZERO, |age| REST.saturating_sub(age)),
            );
        }
        self.watcher.drain();
        let stamp = |metadata: &Metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        let moved_on = handle
            .metadata()
            .is_ok_and(|after| stamp(&after) != stamp(&before));
        if moved_on || writer.unwrap_or_else(|| self.watcher.is_writing(path)) {
            busy()
        } else {
            Ok(file)
        }
    }
}

/// With the guards against special and huge files, but no regard for writers.
pub fn read_bytes(path: &str) -> Result<File, Unread> {
    let (handle, metadata) = open(path)?;
    contents(path, &handle, &metadata)
}

fn open(path: &str) -> Result<(fs::File, Metadata), Unread> {
    // Without O_NONBLOCK, a FIFO put in the file's place would hold this thread for ever.
    let opened = fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path);
    match opened.and_then(|handle| Ok((handle.metadata()?, handle))) {
        Ok((metadata, handle)) if metadata.is_file() => Ok((handle, metadata)),
        Ok(_) => Err(not_a_file(path).into()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WouldBlock) => {
            Err(Unread::Busy(path.into()))
        }
        Err(error) => Err(unreadable(path, &error).into()),
    }
}

fn contents(path: &str, handle: &fs::File, metadata: &Metadata) -> Result<File, Unread> {
    if metadata.len() > MAX_FILE_BYTES {
        let message = format!(
            "the file is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        );
        return Err(Diagnostic::new(message)
            .in_file(path)
            .with_remedy("split it")
            .into());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    handle
        .take(metadata.len())
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(path, &error))?;
    Ok(File {
        digest: Checksum::of(&bytes),
        bytes,
    })
}

/// The kernel refuses a read lease on a file that is open for writing. It answers only the file's owner
/// and holders of `CAP_LEASE`, and network file systems refuse for reasons of their own.
fn has_writer(handle: &fs::File) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    // ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and UBIFS.
    const LOCAL: [u32; 8] = [
        0xEF53,
        0x5846_5342,
        0x9123_683E,
        0x0102_1994,
        0x794C_7630,
        0xF2F5_2010,
        0x2FC1_2FC1,
        0x2405_1905,
    ];
    // SAFETY: these commands take an integer and touch no memory, and the descriptor is open.
    #[expect(unsafe_code)]
    let control = |command, argument: libc::c_int| unsafe {
        libc::fcntl(handle.as_raw_fd(), command, argument) == 0
    };
    // A writer who arrives during the lease raises a signal. SIGIO would end us; SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG) && control(libc::F_SETLEASE, libc::F_RDLCK) {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return Some(false);
    }
    let refused = std::io::Error::last_os_error().kind() == ErrorKind::WouldBlock;
    let local =
        || rustix::fs::fstatfs(handle).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32)));
    (refused && local()).then_some(true)
}
