//! Why a transfer, or what follows from it, came to nothing.

use std::io;
use std::path::Path;
use std::time::Duration;

const LONGEST_MESSAGE: usize = 600;

/// Why a transfer failed, and when to try again. Its message is one line, and holds no credentials.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    retry: Retry,
    kind: FailureKind,
}

/// The causes that some caller deals with in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// It is larger than its limit.
    TooLarge,
    /// The disk has no room for it.
    NoRoom,
    /// The server says that it has no such thing.
    NotFound,
    /// The server answered a TLS handshake with something else, such as plain HTTP.
    NotTls,
    /// The git server names its objects by another hash than our repository does.
    OtherObjectFormat,
    /// The git server is a plain web server, which cannot leave out history.
    NoShallowFetch,
    /// The git server gives only what a ref names.
    UnadvertisedObject,
    /// The server wants a login, or another one.
    Unauthorized,
    /// What arrived has another checksum than was expected.
    OtherChecksum,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// Try again with backoff.
    Soon,
    /// Try again when the server has asked us to.
    After(Duration),
    /// Try no sooner than usual, since the same offer would be refused again.
    AsUsual,
}

impl Failure {
    /// A failure that may pass by itself.
    pub fn transient(message: impl AsRef<str>) -> Self {
        Self::new(message.as_ref(), Retry::Soon)
    }

    /// A failure because what arrived is not acceptable.
    pub fn refused(message: impl AsRef<str>) -> Self {
        Self::new(message.as_ref(), Retry::AsUsual)
    }

    pub fn too_large(limit: u64) -> Self {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        Self::refused(message).with_kind(FailureKind::TooLarge)
    }

    pub fn no_room(message: &str) -> Self {
        Self::refused(message).with_kind(FailureKind::NoRoom)
    }

    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The same failure, to be tried again soon, since someone else is seeing to its cause.
    pub fn may_pass(self) -> Self {
        Self {
            retry: Retry::Soon,
            ..self
        }
    }

    /// Whether the same offer would fail again.
    pub fn is_refusal(&self) -> bool {
        self.retry == Retry::AsUsual
    }

    pub fn lacks_room(&self) -> bool {
        self.kind == FailureKind::NoRoom
    }

    /// Whether it is too large for its limit or for the disk.
    pub fn is_oversize(&self) -> bool {
        matches!(self.kind, FailureKind::TooLarge | FailureKind::NoRoom)
    }

    /// Part of a message may come from a server.
    pub(super) fn new(message: &str, retry: Retry) -> Self {
        let words: Vec<_> = message.split_whitespace().collect();
        let line = words.join(" ");
        let shown = line.chars().filter(|c| !c.is_control());
        Self {
            message: shown.take(LONGEST_MESSAGE).collect(),
            retry,
            kind: FailureKind::Other,
        }
    }

    pub(super) fn retry(&self) -> Retry {
        self.retry
    }

    /// The same failure, with more said after its message.
    pub fn and(self, more: impl std::fmt::Display) -> Self {
        Self::new(&format!("{}; {more}", self.message), self.retry).with_kind(self.kind)
    }

    /// The same failure, with `subject` and a colon before its message.
    pub fn of(self, subject: impl std::fmt::Display) -> Self {
        Self::new(&format!("{subject}: {}", self.message), self.retry).with_kind(self.kind)
    }
}

pub trait OrFail<T> {
    /// Makes a failure of an error of the disk, at or below `path`.
    fn at(self, path: &Path) -> Result<T, Failure>;
}

impl<T> OrFail<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Failure> {
        self.map_err(|error| match error.kind() {
            // The path of a draft differs each time, and one cause is to be one message.
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Failure::no_room(&error.to_string())
            }
            _ => Failure::transient(format!("cannot use {}: {error}", path.display())),
        })
    }
}
