//! A file that is kept from one transfer to the next: resumed while it is partial, and not sent again once whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::client::{Client, Request};
use super::failure::{Failure, FailureKind, OrFail};
use super::head::Head;
use super::progress::LEAST;
use crate::config::HttpUrl;
use crate::disk::{self, Format};
use crate::object::Checksum;

const STATE: Format = Format {
    name: "download",
    version: 1,
};
/// A power cut costs no more than has arrived in this time.
const SYNC_EVERY: Duration = Duration::from_secs(2);

/// One file from a server. Its folder holds the `whole` file, or the `part` that has arrived.
pub struct Download<'a> {
    pub client: &'a Client,
    pub url: &'a HttpUrl,
    pub folder: &'a Path,
    /// The largest size, in bytes.
    pub limit: u64,
}

pub struct Downloaded {
    pub path: PathBuf,
    pub digest: Checksum,
    pub size: u64,
    /// It came in several pieces.
    pub was_resumed: bool,
}

/// A file that never changes.
#[derive(Clone, Copy)]
struct Fixed {
    digest: Checksum,
    slice: Option<Slice>,
}

/// Where a file lies within a larger one.
#[derive(Clone, Copy)]
pub struct Slice {
    pub start: u64,
    /// The size of the larger file. With another size it is another file.
    pub within: u64,
}

/// What a download keeps between transfers. Its field names are stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct DownloadState {
    /// The digest of a file that never changes, wherever it comes from. For any other, the checksum of its URL.
    #[serde(rename = "url")]
    identity: Checksum,
    /// The version of the part if there is one, else of the whole.
    validator: Option<Validator>,
    /// The file's checksum, once it is whole.
    digest: Option<Checksum>,
    /// The size of the whole.
    size: u64,
    resumed: bool,
}

/// What tells one version of a file on a server from another.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Validator {
    Etag(String),
    LastModified(String),
}

impl Download<'_> {
    /// Downloads a file that never changes.
    pub fn with_digest(&self, expected: Checksum) -> Result<Downloaded, Failure> {
        self.fixed(Fixed {
            digest: expected,
            slice: None,
        })
    }

    /// As [`Self::with_digest`], for the `limit` bytes at one place of the server's file.
    pub fn slice(&self, slice: Slice, expected: Checksum) -> Result<Downloaded, Failure> {
        self.fixed(Fixed {
            digest: expected,
            slice: Some(slice),
        })
    }

    fn fixed(&self, fixed: Fixed) -> Result<Downloaded, Failure> {
        let mut state = self.open(fixed.digest, &|_| false)?;
        if state.digest == Some(fixed.digest) {
            self.whole(fixed.digest, &state).check()?;
        } else {
            state.digest = None;
            self.transfer(&mut state, Some(fixed))?;
        }
        Ok(self.whole(fixed.digest, &state))
    }

    /// What the server has now. It is sent only if it has changed. Call [`Downloaded::check`] before using it.
    pub fn latest(&self) -> Result<Downloaded, Failure> {
        self.latest_unless(&|_| false)
    }

    /// As [`Self::latest`], but a discarded file is not sent again if the caller still knows its checksum.
    pub fn latest_unless(
        &self,
        is_known: &dyn Fn(Checksum) -> bool,
    ) -> Result<Downloaded, Failure> {
        let mut state = self.open(Checksum::of(self.url.as_str()), is_known)?;
        // `If-Modified-Since` would miss an older file that was put back.
        if let (Some(digest), Some(Validator::LastModified(_))) = (state.digest, &state.validator) {
            let request = Request::new(Method::HEAD, self.url);
            let head = self.client.send(&request)?.head;
            if matches!(head.status.as_u16(), 429 | 503) {
                head.require_success()?;
            }
            let has_size = head.content_length().is_none_or(|size| size == state.size);
            if head.status.is_success() && has_size && Validator::of(&head) == state.validator {
                return Ok(self.whole(digest, &state));
            }
        }
        let digest = self.transfer(&mut state, None)?;
        Ok(self.whole(digest, &state))
    }

    /// Removes every byte that has arrived in a download's folder, and keeps what tells whether the file has changed.
    pub fn clear(folder: &Path) {
        // None of them need be there. An earlier release kept what was arriving in `piece`.
        let _ = fs::remove_dir_all(folder.join("piece"));
        let _ = fs::remove_file(folder.join("part"));
        let _ = fs::remove_file(Self::whole_in(folder));
    }

    /// How much has arrived in a download's folder.
    pub fn arrived_in(folder: &Path) -> u64 {
        let found = [folder.join("part"), Self::whole_in(folder)].map(fs::metadata);
        found.iter().flatten().map(|file| file.len()).sum()
    }

    /// Where a download's folder has the file, once it has all arrived.
    pub fn whole_in(folder: &Path) -> PathBuf {
        folder.join("whole")
    }

    /// The file that is in a download's folder, if it has this checksum. It asks no server.
    pub fn kept(folder: &Path, digest: Checksum) -> Result<PathBuf, Failure> {
        let path = Self::whole_in(folder);
        if File::open(&path).and_then(disk::checksum_of).at(&path)? != digest {
            return Err(Failure::transient(format!(
                "{} is not {digest}",
                path.display()
            )));
        }
        Ok(path)
    }

    fn whole(&self, digest: Checksum, state: &DownloadState) -> Downloaded {
        Downloaded {
            path: Self::whole_in(self.folder),
            digest,
            size: state.size,
            was_resumed: state.resumed,
        }
    }

    /// What is there for another file, or cannot be read, is dropped.
    fn open(
        &self,
        identity: Checksum,
        is_known: &dyn Fn(Checksum) -> bool,
    ) -> Result<DownloadState, Failure> {
        let stored = STATE.read_json::<DownloadState>(&self.folder.join("state"));
        let mut state = match stored {
            Ok(Some(state)) if state.identity == identity || state.digest == Some(identity) => {
                state
            }
            _ => {
                Self::clear(self.folder);
                disk::create_private_dir(self.folder).at(self.folder)?;
                let state = DownloadState {
                    identity,
                    ..DownloadState::default()
                };
                self.save(&state).at(self.folder)?;
                state
            }
        };
        match Self::whole_in(self.folder).metadata() {
            Ok(whole) => state.size = whole.len(),
            Err(_) => state.digest = state.digest.filter(|digest| is_known(*digest)),
        }
        Ok(state)
    }

    fn save(&self, state: &DownloadState) -> io::Result<()> {
        STATE.write_json(&self.folder.join("state"), state)
    }

    fn part_size(&self) -> u64 {
        fs::metadata(self.folder.join("part")).map_or(0, |part| part.len())
    }

    /// One transfer follows another at once, for as long as each brings more than one that has stalled.
    fn transfer(
        &self,
        state: &mut DownloadState,
        fixed: Option<Fixed>,
    ) -> Result<Checksum, Failure> {
        let expected = fixed.map(|fixed| fixed.digest);
        loop {
            let size_before = self.part_size();
            if fixed.is_some() && size_before >= self.limit.max(1) {
                state.resumed = true;
                return self.complete(state, expected);
            }
            let slice = fixed.and_then(|fixed| fixed.slice);
            let failure = match (self.request(state, fixed), state.digest) {
                (Ok(head), Some(digest)) if head.status == StatusCode::NOT_MODIFIED => {
                    return Ok(digest);
                }
                (Ok(head), _) if matches!(head.status.as_u16(), 206 | 416) => {
                    let size = slice.map_or(head.total_size(), |_| Some(self.limit));
                    if size == Some(self.part_size()) {
                        return self.complete(state, expected);
                    }
                    if self.part_size() == size_before {
                        self.drop_part();
                    }
                    Failure::transient("the server sent another part than was asked for")
                }
                (Ok(head), _) => {
                    head.require_success()?;
                    return self.complete(state, expected);
                }
                (Err(failure), _) if failure.is_oversize() => {
                    Self::clear(self.folder);
                    return Err(failure);
                }
                (Err(failure), _) => failure,
            };
            if self.part_size() < size_before + LEAST {
                return Err(failure);
            }
        }
    }

    fn request(&self, state: &mut DownloadState, fixed: Option<Fixed>) -> Result<Head, Failure> {
        let (arrived, slice) = (self.part_size(), fixed.and_then(|fixed| fixed.slice));
        let range = match slice {
            Some(Slice { start, .. }) => {
                let end = start.saturating_add(self.limit).saturating_sub(1);
                format!("bytes={}-{end}", start + arrived)
            }
            None => format!("bytes={arrived}-"),
        };
        let range = ("range", range.as_str());
        let validator = state.validator.clone();
        let headers = match (&validator, state.digest) {
            (Some(Validator::Etag(etag)), Some(_)) => vec![("if-none-match", etag.as_str())],
            (_, Some(_)) => Vec::new(),
            _ if arrived == 0 && slice.is_none() => Vec::new(),
            _ if fixed.is_some() => vec![range],
            (Some(Validator::Etag(value) | Validator::LastModified(value)), None) => {
                vec![range, ("if-range", value.as_str())]
            }
            (None, None) => Vec::new(),
        };
        let request = Request {
            headers: &headers,
            ..Request::new(Method::GET, self.url)
        };
        let open = |head: &Head| self.receive(head, state, fixed);
        Ok(self.client.transfer(&request, self.folder, open)?.0)
    }

    /// Opens the part for an answer that starts or continues it.
    fn receive(
        &self,
        head: &Head,
        state: &mut DownloadState,
        fixed: Option<Fixed>,
    ) -> Result<Option<(Part, Budget<'_>)>, Failure> {
        let (arrived, slice) = (self.part_size(), fixed.and_then(|fixed| fixed.slice));
        // The page of a captive portal must not cost what has arrived.
        let is_other_file = match slice {
            Some(slice) => head.total_size() != Some(slice.within),
            None if head.status != StatusCode::OK => false,
            None => fixed.is_some() && head.content_length().is_some_and(|size| size < arrived),
        };
        match head.status.as_u16() {
            200 | 206 | 416 if is_other_file => {
                return Err(Failure::transient("the server sent another file"));
            }
            200 => {
                Self::clear(self.folder);
                state.validator = Validator::of(head);
                state.digest = None;
                state.resumed = false;
                self.save(state).at(self.folder)?;
            }
            206 if head.first_byte() == Some(slice.map_or(0, |it| it.start) + arrived) => {
                state.resumed = arrived > 0
            }
            _ => return Ok(None),
        }
        let part = Part::open(self.folder).at(self.folder)?;
        let budget = Budget::of_copy(self.folder, self.limit, self.part_size());
        Ok(Some((part, budget)))
    }

    fn complete(
        &self,
        state: &mut DownloadState,
        expected: Option<Checksum>,
    ) -> Result<Checksum, Failure> {
        let part = self.folder.join("part");
        let digest = File::open(&part).and_then(disk::checksum_of).at(&part)?;
        if let Some(expected) = expected.filter(|expected| *expected != digest) {
            self.drop_part();
            let message = format!("what arrived has the checksum {digest}, not {expected}");
            // A power cut may have damaged the part that was resumed.
            return Err(match state.resumed {
                true => Failure::transient(message),
                false => Failure::refused(message).with_kind(FailureKind::OtherChecksum),
            });
        }
        state.size = self.part_size();
        disk::commit_draft(&part, &Self::whole_in(self.folder)).at(self.folder)?;
        state.digest = Some(digest);
        self.save(state).at(self.folder)?;
        Ok(digest)
    }

    fn drop_part(&self) {
        // It may not be there.
        let _ = fs::remove_file(self.folder.join("part"));
    }
}

/// The end of what has arrived.
struct Part {
    file: File,
    synced_at: Instant,
}

impl Part {
    fn open(folder: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options
            .append(true)
            .create(true)
            .open(folder.join("part"))?;
        disk::sync(folder)?;
        Ok(Self {
            file,
            synced_at: Instant::now(),
        })
    }
}

impl Write for Part {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.synced_at.elapsed() >= SYNC_EVERY {
            self.flush()?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.synced_at = Instant::now();
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // The next transfer, or the end of the download, meets the same error.
        let _ = self.flush();
    }
}

impl Downloaded {
    /// Fails, and has it downloaded again next time, if the disk has not kept it.
    pub fn check(&self) -> Result<(), Failure> {
        let found = File::open(&self.path).and_then(disk::checksum_of);
        if found.at(&self.path)? == self.digest {
            return Ok(());
        }
        self.discard();
        Err(Failure::transient(format!(
            "{} was damaged",
            self.path.display()
        )))
    }

    /// Has it downloaded again next time.
    pub fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Validator {
    fn of(head: &Head) -> Option<Self> {
        // A file can change twice within the second that its time names. nginx makes its tags from that time too.
        let modified = head.date("last-modified");
        let open_second = modified.filter(|_| modified == head.date("date"));
        let since_1970 = open_second.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let in_hex = since_1970.map(|since| format!("{:x}", since.as_secs()));
        match head.header("etag") {
            Some(etag) if in_hex.is_none_or(|time| !etag.contains(&time)) => {
                Some(Self::Etag(etag.into()))
            }
            _ if open_second.is_some() => None,
            _ => Some(Self::LastModified(head.header("last-modified")?.into())),
        }
    }
}
