//! The last output of each program run, kept across restarts so that random values stay put.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};

use crate::disk::{Allowance, Cipher, Format, ReadError, create_private_dir};
use crate::object::Checksum;
use crate::stack::OwnCrds;

const FORMAT: Format = Format {
    name: "render",
    version: 1,
};
/// The most entries to keep whose source is gone. Some are kept, since it may be on a disk that is not mounted yet.
const MAX_ORPHANS: usize = 64;

/// What a program printed. Its field names are stored.
#[derive(Serialize, Deserialize)]
pub struct ProgramOutput {
    pub text: String,
    /// Whether something decrypted went into it.
    pub secret: bool,
    /// The release that a chart was rendered for. An output in format 1 names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<RenderedAs>,
    /// The serial of the order that it answers.
    #[serde(skip)]
    pub order: Option<u64>,
}

/// The release that a chart was rendered for. Its field names are stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenderedAs {
    pub revision: u32,
    pub own_crds: OwnCrds,
}

#[derive(Clone)]
pub struct RenderCache {
    folder: PathBuf,
    cipher: Cipher,
    /// A lock that is held while writing. `None` for commands that must change nothing.
    writer: Option<Arc<Mutex<()>>>,
    /// Pairs of a directory and one that it may be a copy of.
    copies: Vec<(PathBuf, PathBuf)>,
}

/// One entry, which is stored as deflated JSON, sealed.
#[derive(Serialize, Deserialize)]
struct CacheEntry<O> {
    source: String,
    key: Checksum,
    output: O,
}

impl RenderCache {
    pub fn new(state_dir: &Path, cipher: Cipher) -> Self {
        Self {
            folder: state_dir.join("renders"),
            cipher,
            writer: Some(Arc::default()),
            copies: Vec::new(),
        }
    }

    pub fn read_only(state_dir: &Path) -> Option<Self> {
        Some(Self {
            writer: None,
            ..Self::new(state_dir, Cipher::load(state_dir).ok()??)
        })
    }

    /// Lets a stack in one of `copies` have the output of the same inputs at the same place in one of `originals`.
    pub fn shared_with(mut self, copies: &[PathBuf], originals: &[PathBuf]) -> Self {
        for copy in copies {
            let pair = |original: &PathBuf| (copy.clone(), original.clone());
            self.copies.extend(originals.iter().map(pair));
        }
        self
    }

    /// The source's output, if `is_current` accepts it with its key.
    pub fn load(
        &self,
        source: &str,
        is_current: impl Fn(Checksum, &ProgramOutput) -> bool,
    ) -> Option<ProgramOutput> {
        let load = |source: &str| {
            let entry = self.read::<ProgramOutput>(&self.path(source))?;
            is_current(entry.key, &entry.output).then_some(entry.output)
        };
        let original = |(copy, original): &(PathBuf, PathBuf)| {
            let below = Path::new(source).strip_prefix(copy).ok()?;
            Some(PathBuf::from_iter(original.iter().chain(below)))
        };
        let mut originals = self.copies.iter().filter_map(original);
        originals
            .find_map(|original| load(original.to_str()?))
            .or_else(|| load(source))
    }

    /// The source's last output, whatever its inputs were.
    pub fn last_of(&self, source: &str) -> Option<ProgramOutput> {
        Some(self.read(&self.path(source))?.output)
    }

    /// A failure costs only another render after the next restart, so it is logged and no more.
    pub fn save(&self, source: &str, key: Checksum, output: &ProgramOutput) {
        let Some(writer) = &self.writer else { return };
        let _turn = writer.lock().unwrap_or_else(PoisonError::into_inner);
        let path = self.path(source);
        let entry = CacheEntry {
            source: source.into(),
            key,
            output,
        };
        let is_new = !path.exists();
        match self.write(&path, &entry) {
            Ok(()) if is_new => self.trim(),
            Ok(()) => {}
            Err(error) => {
                tracing::warn!(
                    "cannot keep the render of {source} in {}: {error}",
                    self.folder.display()
                )
            }
        }
    }

    fn write(&self, path: &Path, entry: &CacheEntry<&ProgramOutput>) -> io::Result<()> {
        if let Err(newer @ ReadError::Newer { .. }) = FORMAT.read(path) {
            return Err(io::Error::other(newer));
        }
        let mut deflated = DeflateEncoder::new(Vec::new(), Compression::fast());
        deflated.write_all(&serde_json::to_vec(entry)?)?;
        create_private_dir(&self.folder)?;
        let sealed = self.cipher.seal(deflated.finish()?);
        Allowance(&self.folder).ask(0, sealed.len() as u64)?;
        FORMAT.write(path, &sealed)
    }

    /// Looks only each time that the folder has grown by `MAX_ORPHANS`, since it must open every entry.
    fn trim(&self) {
        let files = std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut files: Vec<_> = files.filter(|path| path.extension().is_none()).collect();
        if files.len() % MAX_ORPHANS != 0 {
            return;
        }
        let is_orphan =
            |entry: CacheEntry<serde::de::IgnoredAny>| !Path::new(&entry.source).exists();
        files.retain(|path| self.read(path).is_some_and(is_orphan));
        files.sort_by_cached_key(|path| {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        });
        for path in files.iter().rev().skip(MAX_ORPHANS) {
            // One that stays is tried again at the next trim.
            let _ = std::fs::remove_file(path);
        }
    }

    fn path(&self, source: &str) -> PathBuf {
        self.folder.join(&Checksum::of(source).hex()[..32])
    }

    fn read<O: serde::de::DeserializeOwned>(&self, path: &Path) -> Option<CacheEntry<O>> {
        let mut sealed = FORMAT.read(path);
        if self.writer.is_some() {
            sealed = sealed.or_else(ReadError::or_rebuild);
        }
        let deflated = self.cipher.open(sealed.ok()??)?;
        let mut json = Vec::new();
        DeflateDecoder::new(&deflated[..])
            .read_to_end(&mut json)
            .ok()?;
        serde_json::from_slice(&json).ok()
    }
}
