//! Finds the archives.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::diagnostic::Diagnostic;
use crate::disk::{Layout, Stamp};
use crate::node::round::Round;
use crate::node::state_dir;
use crate::object::Checksum;

const SUFFIXES: [&str; 3] = [".tar", ".tar.gz", ".tgz"];
const OTHER_COMPRESSIONS: [&str; 4] = [".tar.zst", ".tar.xz", ".tar.bz2", ".tar.lz4"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Own,
    ImageDir,
    /// It lies in the daemon's state directory.
    Bundle,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archive {
    pub path: PathBuf,
    pub origin: Origin,
    pub stamp: Stamp,
    modified: Option<SystemTime>,
}

impl Archive {
    /// The daemon names each archive of a bundle by its checksum.
    pub fn stated_checksum(&self) -> Option<Checksum> {
        let hex = self.path.file_stem()?.to_str()?;
        Checksum::parse(&format!("sha256:{hex}")).filter(|_| self.origin == Origin::Bundle)
    }

    pub fn open(&self, round: &Round) -> io::Result<File> {
        match self.origin {
            Origin::Bundle => state_dir::open(&round.config().state_dir, &self.path),
            Origin::Own | Origin::ImageDir => File::open(&self.path),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Scan {
    /// The archives in the order of import. Of two images with one name, the later stands.
    pub archives: Vec<Archive>,
    pub problems: Vec<Diagnostic>,
}

impl Scan {
    /// Blocks.
    pub fn of(round: &Round) -> Self {
        let config = round.config();
        let mut scan = Self::default();
        scan.add_folder(round, &round.data_dir().own_images(), Origin::Own);
        for folder in &config.node.image_dirs {
            scan.add_folder(round, folder, Origin::ImageDir);
        }
        let bundled = scan.archives.len();
        scan.add_folder(
            round,
            &Layout::new(&config.state_dir).images(),
            Origin::Bundle,
        );
        // The daemon dates them in the order in which they were last delivered.
        scan.archives[bundled..].sort_by_key(|archive| archive.modified);
        scan
    }

    fn add_folder(&mut self, round: &Round, folder: &Path, origin: Origin) {
        let mut files = match fs::read_dir(folder) {
            Ok(entries) => entries
                .flatten()
                .map(|entry| entry.path())
                .collect::<Vec<_>>(),
            Err(error) if error.kind() == ErrorKind::NotFound => return,
            Err(error) => return self.problems.push(unreadable(folder, error)),
        };
        files.sort();
        for path in files {
            match examine(round, path, origin) {
                Ok(archive) => self.archives.extend(archive),
                Err(problem) => self.problems.push(problem),
            }
        }
    }
}

fn examine(round: &Round, path: PathBuf, origin: Origin) -> Result<Option<Archive>, Diagnostic> {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let ends_in =
        |suffixes: &[&str]| !name.starts_with('.') && suffixes.iter().any(|it| name.ends_with(it));
    if ends_in(&OTHER_COMPRESSIONS) {
        let problem = Diagnostic::new("only plain and gzipped archives are imported");
        return Err(problem
            .in_file(&path)
            .with_remedy("decompress it, or compress it with gzip"));
    }
    if !ends_in(&SUFFIXES) {
        return Ok(None);
    }
    let found = if origin == Origin::Bundle {
        path.symlink_metadata()
    } else {
        round.machine().trust().check_way_to(&path)?;
        path.metadata()
    };
    let found = found.map_err(|error| unreadable(&path, error))?;
    Ok(found.is_file().then(|| Archive {
        stamp: Stamp::of(&found),
        modified: found.modified().ok(),
        path,
        origin,
    }))
}

fn unreadable(path: &Path, error: io::Error) -> Diagnostic {
    Diagnostic::new(format!("no images are imported from here: {error}"))
        .in_file(path)
        .with_remedy("check the path")
}
