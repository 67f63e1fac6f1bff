//! One chart's file, and the note of its checksum by which a damaged one is known.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use flate2::bufread::GzDecoder;

use crate::disk::{self, Allowance, Format};
use crate::object::Checksum;

/// It holds the checksum.
const NOTE: Format = Format {
    name: "chart",
    version: 1,
};

/// A file that was whole when it was looked at.
#[derive(Clone)]
pub struct KeptChart {
    pub path: PathBuf,
    pub digest: Checksum,
}

impl KeptChart {
    /// `None` if the folder has none, or a damaged one. It reads the whole file.
    pub fn find(folder: &Path, pinned: Option<Checksum>) -> Option<Self> {
        let path = file_in(folder);
        let digest = digest_if_whole(&path, folder, pinned)?;
        Some(Self { path, digest })
    }

    /// Writes the note of a chart that was kept with no note, or has lost it. A failure leaves it to gzip's checksum.
    pub fn note_if_missing(&self) {
        let folder = self.path.with_file_name("");
        if noted_in(&folder).is_none() {
            let _ = NOTE.write_json(&folder.join("about"), &self.digest);
        }
    }

    /// Stores a chart and its note. If that is cut short, the note and the file differ, and so the chart is fetched
    /// again.
    pub fn write(folder: &Path, bytes: &[u8]) -> io::Result<()> {
        Allowance(folder).ask(0, bytes.len() as u64)?;
        NOTE.write_json(&folder.join("about"), &Checksum::of(bytes))?;
        disk::write_atomic(&file_in(folder), bytes)
    }

    /// Writes the chart again from the file `copy`, if that is the one that it should be.
    pub fn restore(folder: &Path, pinned: Option<Checksum>, copy: &Path) -> bool {
        let digest = digest_if_whole(copy, folder, pinned);
        let bytes = fs::read(copy).unwrap_or_default();
        digest == Some(Checksum::of(&bytes)) && Self::write(folder, &bytes).is_ok()
    }
}

/// The file's digest, if it is the chart that `folder` is for.
fn digest_if_whole(file: &Path, folder: &Path, pinned: Option<Checksum>) -> Option<Checksum> {
    let digest = File::open(file).and_then(disk::checksum_of).ok()?;
    let is_whole = match pinned.or_else(|| noted_in(folder)) {
        Some(expected) => expected == digest,
        // A chart may have been stored with no note, but gzip has a checksum of its own.
        None => unpacks(file),
    };
    is_whole.then_some(digest)
}

pub fn file_in(folder: &Path) -> PathBuf {
    folder.join("chart.tgz")
}

fn noted_in(folder: &Path) -> Option<Checksum> {
    NOTE.read_json(&folder.join("about")).ok()?
}

fn unpacks(path: &Path) -> bool {
    let unpack = |file| io::copy(&mut GzDecoder::new(BufReader::new(file)), &mut io::sink());
    File::open(path).and_then(unpack).is_ok()
}
