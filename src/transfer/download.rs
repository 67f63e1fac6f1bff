//! A file that is kept from one transfer to the next: resumed while it is partial, and not sent again once whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::client::{Client, Request};
use super::failure::{Failure, FailureKind, OrFail};
use super::head::Head;
use super::progress::LEAST;
use crate::config::HttpUrl;
use crate::disk::{self, Allowance, Format};
use crate::object::Checksum;

const STATE: Format = Format {
    name: "download",
    version: 1,
};
/// How many transfers follow each other at once, while each brings more than one that has stalled.
const RESUMES: usize = 5;
// The files of a piece.
const HEAD: &str = "head";
const BODY: &str = "body";

/// One file from a server. Its folder holds the `whole` file or a `part`, and the `piece` that is arriving.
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

/// What a download keeps between transfers. Its field names are stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct DownloadState {
    url: Checksum,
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
        let mut state = self.open(&|_| false)?;
        if state.digest != Some(expected) {
            state.digest = None;
            self.transfer(&mut state, Some(expected))?;
        }
        let downloaded = self.whole(expected, &state);
        downloaded.check()?;
        Ok(downloaded)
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
        let mut state = self.open(is_known)?;
        // `If-Modified-Since` would miss an older file that was put back.
        if let (Some(digest), Some(Validator::LastModified(_))) = (state.digest, &state.validator) {
            let request = Request::new(Method::HEAD, self.url);
            let head = self.client.send(&request)?.head;
            if matches!(head.status.as_u16(), 429 | 503) {
                head.require_success()?;
            }
            let size = state.size.to_string();
            let has_size = head
                .header("content-length")
                .is_none_or(|stated| stated == size);
            if head.status.is_success() && has_size && Validator::of(&head) == state.validator {
                return Ok(self.whole(digest, &state));
            }
        }
        let digest = self.transfer(&mut state, None)?;
        Ok(self.whole(digest, &state))
    }

    /// Removes every byte that has arrived in a download's folder, and keeps what tells whether the file has changed.
    pub fn clear(folder: &Path) {
        // None of them need be there.
        let _ = fs::remove_dir_all(folder.join("piece"));
        let _ = fs::remove_file(folder.join("part"));
        let _ = fs::remove_file(Self::whole_in(folder));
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

    /// What is there for another URL, or cannot be read, is dropped.
    fn open(&self, is_known: &dyn Fn(Checksum) -> bool) -> Result<DownloadState, Failure> {
        let url = Checksum::of(self.url.as_str());
        let stored = STATE.read_json::<DownloadState>(&self.folder.join("state"));
        let mut state = match stored {
            Ok(Some(state)) if state.url == url => state,
            _ => {
                let _ = fs::remove_dir_all(self.folder);
                disk::create_private_dir(self.folder).at(self.folder)?;
                let state = DownloadState {
                    url,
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
        // The daemon may have been killed during a transfer.
        self.take_in_piece(&mut state)?;
        Ok(state)
    }

    fn save(&self, state: &DownloadState) -> io::Result<()> {
        STATE.write_json(&self.folder.join("state"), state)
    }

    fn part_size(&self) -> u64 {
        fs::metadata(self.folder.join("part")).map_or(0, |part| part.len())
    }

    fn transfer(
        &self,
        state: &mut DownloadState,
        expected: Option<Checksum>,
    ) -> Result<Checksum, Failure> {
        let mut resumes_left = RESUMES;
        loop {
            let size_before = self.part_size();
            let outcome = self.request(state, expected.is_some());
            if let Err(failure) = &outcome
                && failure.is_oversize()
            {
                Self::clear(self.folder);
                if size_before == 0 {
                    return Err(failure.clone());
                }
                // The part was counted, though it may be of a file that the server has since replaced.
                state.digest = None;
                continue;
            }
            self.take_in_piece(state)?;
            let failure = match (outcome, state.digest) {
                (Ok(head), Some(digest)) if head.status == StatusCode::NOT_MODIFIED => {
                    return Ok(digest);
                }
                (Ok(head), _)
                    if total_size(&head).is_none_or(|total| total == self.part_size()) =>
                {
                    if head.status != StatusCode::RANGE_NOT_SATISFIABLE {
                        head.require_success()?;
                    }
                    return self.complete(state, expected);
                }
                (Ok(_), _) => {
                    self.drop_part();
                    Failure::transient("the server sent another part than was asked for")
                }
                (Err(failure), _) => failure,
            };
            if resumes_left == 0 || self.part_size() < size_before + LEAST {
                return Err(failure);
            }
            resumes_left -= 1;
        }
    }

    fn request(&self, state: &DownloadState, never_changes: bool) -> Result<Head, Failure> {
        let range = format!("bytes={}-", self.part_size());
        let range = ("range", range.as_str());
        let headers = match (&state.validator, state.digest) {
            (Some(Validator::Etag(etag)), Some(_)) => vec![("if-none-match", etag.as_str())],
            (_, Some(_)) => Vec::new(),
            _ if self.part_size() == 0 => Vec::new(),
            _ if never_changes => vec![range],
            (Some(Validator::Etag(value) | Validator::LastModified(value)), None) => {
                vec![range, ("if-range", value.as_str())]
            }
            (None, None) => Vec::new(),
        };
        let request = Request {
            headers: &headers,
            ..Request::new(Method::GET, self.url)
        };
        let piece = self.folder.join("piece");
        fs::create_dir(&piece).at(&piece)?;
        let budget = Budget::of_copy(self.folder, self.limit, self.part_size());
        self.client
            .save(&request, budget, &piece.join(BODY), Some(&piece.join(HEAD)))
    }

    /// Adds to the part whatever the last transfer brought, however it ended.
    fn take_in_piece(&self, state: &mut DownloadState) -> Result<(), Failure> {
        // A piece that has filled the disk would otherwise keep the state from being saved, for good.
        self.add_piece(state)
            .inspect_err(|_| Self::clear(self.folder))
            .at(self.folder)
    }

    fn add_piece(&self, state: &mut DownloadState) -> io::Result<()> {
        let (piece, part) = (self.folder.join("piece"), self.folder.join("part"));
        if !piece.exists() {
            return Ok(());
        }
        let head = Head::parse(&fs::read(piece.join(HEAD)).unwrap_or_default());
        match head.filter(|_| piece.join(BODY).exists()) {
            Some(head) if head.status == StatusCode::OK => {
                self.drop_part();
                let _ = fs::remove_file(Self::whole_in(self.folder));
                state.validator = Validator::of(&head);
                state.digest = None;
                state.resumed = false;
                self.save(state)?;
                fs::rename(piece.join(BODY), part)?;
            }
            Some(head) if first_byte(&head) == Some(self.part_size()) => {
                state.resumed = true;
                // For a moment the piece is there twice.
                Allowance(self.folder).ask(0, piece.join(BODY).metadata()?.len())?;
                let mut part = File::options().append(true).create(true).open(part)?;
                io::copy(&mut File::open(piece.join(BODY))?, &mut part)?;
            }
            _ => {}
        }
        fs::remove_dir_all(piece)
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
            return Err(Failure::refused(format!(
                "what arrived has the checksum {digest}, not {expected}"
            ))
            .with_kind(FailureKind::OtherChecksum));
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

/// The first byte in `Content-Range: bytes FIRST-LAST/TOTAL`.
fn first_byte(head: &Head) -> Option<u64> {
    let range = head.header("content-range")?.strip_prefix("bytes ")?;
    range.split_once('-')?.0.parse().ok()
}

/// The file's size, in an answer to a range. One that states no size gets a size that no part has.
fn total_size(head: &Head) -> Option<u64> {
    let stated = || {
        head.header("content-range")?
            .rsplit_once('/')?
            .1
            .parse()
            .ok()
    };
    matches!(head.status.as_u16(), 206 | 416).then(|| stated().unwrap_or(u64::MAX))
}
