//! Which images an archive holds. It is in Docker's own form or an OCI layout, plain or gzipped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use flate2::bufread::MultiGzDecoder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::manifest::{Descriptor, Manifest};
use super::platform::Platform;
use crate::object::{Checksum, ImageName};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The annotation by which containerd names an image, before OCI's own.
pub const IMAGE_NAME: &str = "io.containerd.image.name";
const REF_NAME: &str = "org.opencontainers.image.ref.name";
const OCI_LIST: &str = "index.json";
const DOCKER_LIST: &str = "manifest.json";
/// The limits for the JSON files, which are read into memory.
const LARGEST_DOCUMENT: u64 = 4 << 20;
const ALL_DOCUMENTS: u64 = 32 << 20;
const DEEPEST_INDEX: u8 = 2;

pub struct ImageArchive {
    pub images: Vec<ArchivedImage>,
    /// The bytes of the plain archive before the mark of its end.
    pub length: u64,
    /// The file that lists the images.
    list: &'static str,
}

pub struct ArchivedImage {
    pub names: Vec<ImageName>,
    /// Docker's own form keeps none.
    pub digest: Option<Checksum>,
    /// Empty if it does not say.
    pub platforms: Vec<Platform>,
    /// Its entry in the list.
    entry: Value,
}

/// The JSON files of an archive, by their paths.
#[derive(Default)]
struct Documents {
    files: HashMap<String, Vec<u8>>,
    length: u64,
}

impl ImageArchive {
    /// Leaves the file at its start.
    pub fn read(mut file: &File) -> io::Result<Self> {
        file.rewind()?;
        let documents = match is_gzip(file)? {
            true => {
                let plain = MultiGzDecoder::new(BufReader::new(file));
                Documents::among(tar::Archive::new(plain).entries()?)
            }
            false => Documents::among(tar::Archive::new(file).entries_with_seek()?),
        };
        file.rewind()?;
        // The reader's own words can quote the file's bytes.
        let documents = documents.map_err(|_| io::Error::other("it is damaged, or no tar archive"));
        let archive = documents?.archive();
        archive.ok_or_else(|| io::Error::other("it is cut short, or no image archive"))
    }

    /// A file that lists these images alone, under their full names. In a tar archive it replaces the earlier one.
    pub fn list_of(&self, images: &[&ArchivedImage]) -> (&'static str, String) {
        let entry = |image: &&ArchivedImage| {
            let mut entry = image.entry.clone();
            if let (OCI_LIST, Some(name)) = (self.list, image.names.first()) {
                entry["annotations"][IMAGE_NAME] = name.to_string().into();
            }
            entry
        };
        let entries: Value = images.iter().map(entry).collect();
        let list = match self.list {
            OCI_LIST => serde_json::json!({"schemaVersion": 2, "manifests": entries}),
            _ => entries,
        };
        (self.list, list.to_string())
    }
}

impl ArchivedImage {
    /// Its platform that suits `machine` best.
    pub fn platform_on(&self, machine: &Platform) -> Option<&Platform> {
        let ranked = self.platforms.iter();
        let ranked = ranked.filter_map(|it| Some((it.rank_on(machine)?, it)));
        Some(ranked.min()?.1)
    }
}

pub fn is_gzip(file: &File) -> io::Result<bool> {
    let mut start = [0; 2];
    file.read_at(&mut start, 0)?;
    Ok(start == GZIP_MAGIC)
}

impl Documents {
    fn among(entries: tar::Entries<impl Read>) -> io::Result<Self> {
        let (mut documents, mut room) = (Self::default(), ALL_DOCUMENTS);
        for entry in entries {
            let mut entry = entry?;
            let size = entry.size();
            let end = entry.raw_file_position().saturating_add(size);
            documents.length = end.checked_next_multiple_of(512).unwrap_or(end);
            if size > LARGEST_DOCUMENT.min(room) {
                continue;
            }
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            if matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')) {
                room -= size;
                let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                let path = path.trim_start_matches("./").to_owned();
                documents.files.insert(path, bytes);
            }
        }
        Ok(documents)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_slice(self.files.get(path)?).ok()
    }

    fn blob<T: DeserializeOwned>(&self, blob: &Descriptor) -> Option<T> {
        self.get(&format!("blobs/sha256/{}", blob.digest.hex()))
    }

    /// As containerd does, this takes the OCI layout of an archive that has both forms.
    fn archive(&self) -> Option<ImageArchive> {
        let (list, images) = if self.files.contains_key("oci-layout") {
            let index: Value = self.get(OCI_LIST)?;
            let entries = index["manifests"].as_array()?.iter();
            (OCI_LIST, entries.filter_map(|it| self.of_oci(it)).collect())
        } else {
            let entries: Vec<Value> = self.get(DOCKER_LIST)?;
            let images = entries.into_iter().map(|it| self.of_docker(it));
            (DOCKER_LIST, images.collect())
        };
        Some(ImageArchive {
            images,
            length: self.length,
            list,
        })
    }

    fn of_oci(&self, entry: &Value) -> Option<ArchivedImage> {
        let target: Descriptor = serde_json::from_value(entry.clone()).ok()?;
        // OCI's annotation may hold a tag alone.
        let whole = |name: &&str| name.contains(['/', ':', '@']);
        let name = target.annotation(IMAGE_NAME);
        let name = name.or(target.annotation(REF_NAME).filter(whole));
        Some(ArchivedImage {
            names: Vec::from_iter(name.and_then(ImageName::parse)),
            digest: Some(target.digest),
            platforms: self.platforms_of(&target, DEEPEST_INDEX),
            entry: entry.clone(),
        })
    }

    /// Of an index, an archive may hold only some manifests.
    fn platforms_of(&self, target: &Descriptor, depth: u8) -> Vec<Platform> {
        let Some(manifest) = self.blob::<Manifest>(target) else {
            return Vec::new();
        };
        if let Some(config) = &manifest.config {
            let platform = target.platform.clone().or_else(|| self.blob(config));
            return Vec::from_iter(platform.filter(|it| !it.is_unknown()));
        }
        let children = manifest.manifests.iter().filter(|_| depth > 0);
        children
            .flat_map(|child| self.platforms_of(child, depth - 1))
            .collect()
    }

    fn of_docker(&self, entry: Value) -> ArchivedImage {
        let tags = entry["RepoTags"].as_array().into_iter().flatten();
        let platform = entry["Config"].as_str().and_then(|path| self.get(path));
        ArchivedImage {
            names: tags
                .filter_map(|it| ImageName::parse(it.as_str()?))
                .collect(),
            digest: None,
            platforms: Vec::from_iter(platform.filter(|it: &Platform| !it.is_unknown())),
            entry,
        }
    }
}
