//! Reads a bundle where it lies. A stick may give other bytes each time, so each part is checked as it is copied.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::Serialize;

use super::create::append_file;
use super::format::{self, blob_path, offered};
use super::signature::{self, Signer};
use crate::disk::checksum_of;
use crate::object::Checksum;
use crate::oci::{Descriptor, Manifest};
use crate::programs::Offered;
use crate::sources::remote::tree::Tree;
use crate::sources::remote::unpack::unpack;
use crate::transfer::{Failure, OrFail};

/// The limit for a part that is read into memory.
const LARGEST_DOCUMENT: u64 = 1 << 20;
const MAX_PARTS: usize = 10_000;

/// Nothing in it is trusted before [`Self::authenticate`].
pub struct Bundle<R> {
    file: R,
    parts: BTreeMap<String, Extent>,
    index: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    size: u64,
}

/// What the signature vouches for.
pub struct Signed {
    pub signer: Signer,
    pub serial: u64,
    /// The only source that may take it.
    pub source: Option<String>,
    pub files: Descriptor,
    pub images: Vec<Descriptor>,
    pub programs: Vec<Descriptor>,
}

/// What `bundle verify` lists.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub serial: u64,
    pub source: Option<String>,
    /// The fingerprint of the key that signed it.
    pub key: String,
    /// That key's name among the allowed signers. Absent if none were given.
    pub signer: Option<String>,
    pub files: Vec<String>,
    pub images: Vec<ImageArchive>,
    pub programs: Vec<Offered>,
}

#[derive(Serialize)]
pub struct ImageArchive {
    pub name: String,
    pub digest: Checksum,
    pub size: u64,
}

/// Checks every byte as a node would, but for the serial.
pub fn verify(path: &Path, allowed_signers: &[&Path]) -> Result<Contents, Failure> {
    let mut bundle = Bundle::open(File::open(path).at(path)?)?;
    let signed = bundle.authenticate(allowed_signers)?;
    let temp = std::env::temp_dir();
    let mut files = tempfile::tempfile().at(&temp)?;
    bundle.copy(&signed.files, &mut files)?;
    files.rewind().at(&temp)?;
    let mut tree = Tree::default();
    unpack(BufReader::new(files), &mut tree)?;
    tree.finish()?;
    let mut images = Vec::new();
    for image in &signed.images {
        bundle.copy(image, &mut io::sink())?;
        images.push(ImageArchive {
            name: image
                .annotation(Descriptor::TITLE)
                .unwrap_or_default()
                .into(),
            digest: image.digest,
            size: image.size,
        });
    }
    for program in &signed.programs {
        bundle.copy(program, &mut io::sink())?;
    }
    Ok(Contents {
        programs: signed.programs.iter().filter_map(offered).collect(),
        serial: signed.serial,
        source: signed.source,
        key: signed.signer.key,
        signer: signed.signer.principal,
        files: tree.files().map(String::from).collect(),
        images,
    })
}

impl<R: Read + Seek> Bundle<R> {
    pub fn open(mut file: R) -> Result<Self, Failure> {
        let parts = list_parts(&mut file).map_err(|_| not_a_bundle())?;
        let mut bundle = Self {
            file,
            parts,
            index: Vec::new(),
        };
        bundle.index = bundle.document(format::INDEX).map_err(|_| not_a_bundle())?;
        Ok(bundle)
    }

    /// The index's digest, which covers everything else.
    pub fn digest(&self) -> Checksum {
        Checksum::of(&self.index)
    }

    pub fn authenticate(&mut self, allowed_signers: &[&Path]) -> Result<Signed, Failure> {
        if !self.parts.contains_key(format::SIGNATURE) {
            return Err(Failure::refused(
                "it is not signed; make it with `trueup bundle create`",
            ));
        }
        let signature = self.document(format::SIGNATURE)?;
        let signer = signature::check(&self.index, &signature, allowed_signers)?;
        self.signed_by(signer)
    }

    /// Reads on, once the index is known to be that signer's.
    pub(in crate::sources) fn signed_by(&mut self, signer: Signer) -> Result<Signed, Failure> {
        let index = Manifest::parse(&self.index)?;
        let annotation = |key| index.annotations.get(key);
        if annotation(format::FORMAT).is_none_or(|version| version != format::VERSION) {
            return Err(Failure::refused(
                "it was made by a newer trueup; upgrade this one",
            ));
        }
        let serial = annotation(format::SERIAL).and_then(|serial| serial.parse().ok());
        let mut manifest = Vec::new();
        let described = index
            .manifests
            .first()
            .filter(|first| first.size <= LARGEST_DOCUMENT);
        self.copy(described.ok_or_else(not_a_bundle)?, &mut manifest)?;
        let layers = Manifest::parse(&manifest)?.layers;
        let of_type = |wanted| {
            layers
                .iter()
                .filter(move |layer| layer.media_type == wanted)
                .cloned()
        };
        Ok(Signed {
            signer,
            serial: serial.ok_or_else(not_a_bundle)?,
            source: annotation(format::SOURCE).cloned(),
            files: of_type(format::FILES).next().ok_or_else(not_a_bundle)?,
            images: of_type(format::IMAGE).collect(),
            programs: of_type(format::PROGRAM).collect(),
        })
    }

    /// What [`signature::still_holds`] needs to judge the signature again.
    pub fn proof(&mut self) -> Result<String, Failure> {
        let signature = self.document(format::SIGNATURE)?;
        Ok(signature::proof(&self.index, &signature))
    }

    /// A bundle of only the index, its signature and its manifest. It is enough for [`Self::authenticate`].
    pub fn signed_documents(&mut self) -> Result<Vec<u8>, Failure> {
        let manifests = Manifest::parse(&self.index)?.manifests;
        let manifest = blob_path(manifests.first().ok_or_else(not_a_bundle)?.digest);
        let mut archive = tar::Builder::new(Vec::new());
        for name in [format::INDEX, format::SIGNATURE, &manifest] {
            let bytes = self.document(name)?;
            append_file(&mut archive, name, bytes.len() as u64, &bytes[..])
                .map_err(|_| incomplete())?;
        }
        archive.into_inner().map_err(|_| incomplete())
    }

    /// For a caller that checks what it unpacks.
    pub fn unchecked(&mut self, blob: &Descriptor) -> Result<impl Read, Failure> {
        self.part(&blob_path(blob.digest), blob.size)
    }

    /// What was written must not be used if this fails.
    pub fn copy(&mut self, blob: &Descriptor, to: &mut dyn Write) -> Result<(), Failure> {
        let from = self.part(&blob_path(blob.digest), blob.size)?;
        let digest = checksum_of(Tee { from, to })
            .map_err(|error| Failure::transient(format!("it cannot be copied: {error}")))?;
        if digest != blob.digest {
            return Err(incomplete());
        }
        Ok(())
    }

    /// Where a blob lies in the file, which has this size.
    pub fn start_of(&self, blob: &Descriptor, file_size: u64) -> Result<u64, Failure> {
        let extent = self.parts.get(&blob_path(blob.digest));
        let is_whole =
            |it: &&Extent| it.size == blob.size && it.start.saturating_add(it.size) <= file_size;
        Ok(extent.filter(is_whole).ok_or_else(incomplete)?.start)
    }

    fn document(&mut self, name: &str) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        let read = self.part(name, LARGEST_DOCUMENT)?.read_to_end(&mut bytes);
        read.map_err(|_| incomplete())?;
        Ok(bytes)
    }

    fn part(&mut self, name: &str, largest: u64) -> Result<io::Take<&mut R>, Failure> {
        let extent = self.parts.get(name).filter(|extent| extent.size <= largest);
        let Extent { start, size } = *extent.ok_or_else(incomplete)?;
        self.file
            .seek(SeekFrom::Start(start))
            .map_err(|_| incomplete())?;
        Ok((&mut self.file).take(size))
    }
}

/// Up to the first header that cannot be read, so that a bundle that is cut short is told from any other file.
fn list_parts(file: impl Read + Seek) -> io::Result<BTreeMap<String, Extent>> {
    let mut archive = tar::Archive::new(file);
    let entries = archive.entries_with_seek()?.raw(true);
    let mut parts = BTreeMap::new();
    for entry in entries.take(MAX_PARTS).map_while(Result::ok) {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let extent = Extent {
            start: entry.raw_file_position(),
            size: entry.size(),
        };
        parts.insert(name.trim_start_matches("./").to_owned(), extent);
    }
    Ok(parts)
}

fn not_a_bundle() -> Failure {
    Failure::refused("it is no bundle, or is damaged; make one with `trueup bundle create`")
}

fn incomplete() -> Failure {
    Failure::refused("it is damaged or cut short; copy it again")
}

/// Writes whatever is read.
struct Tee<'a, R> {
    from: R,
    to: &'a mut dyn Write,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(buffer)?;
        self.to.write_all(&buffer[..length])?;
        Ok(length)
    }
}
