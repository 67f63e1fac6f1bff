//! Imports an image from blobs that lie loose on containerd's disk. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;

use super::ctr::{self, Target};
use super::own::append_file;
use crate::disk::create_private_dir;
use crate::node::paths::DataDir;
use crate::node::programs::Programs;
use crate::object::Checksum;
use crate::oci::{IMAGE_NAME, Manifest, Platform};

/// A smaller one goes through the archive in less time than another run of `ctr` takes.
const LARGE_BLOB: u64 = 1 << 20;

type Blobs<'a> = BTreeMap<Checksum, &'a PathBuf>;

pub struct LooseImage<'a> {
    pub target: &'a Target,
    pub names: &'a [&'a str],
    /// Where each blob lies, the target included. Their digests have been checked.
    pub blobs: BTreeMap<Checksum, PathBuf>,
}

impl LooseImage<'_> {
    pub fn import(self, programs: &Programs, data_dir: &DataDir) -> anyhow::Result<()> {
        let Target { media_type, digest } = self.target;
        let text = fs::read(self.blobs.get(digest).context("its manifest is missing")?)?;
        let manifest = Manifest::parse(&text)?;
        // containerd would otherwise look for each other image of an index that this machine can run.
        let ours = manifest.entry_for(&Platform::of_this_machine());
        let platform = ours.and_then(|entry| entry.platform.as_ref());

        // So the image takes no room twice: containerd keeps a blob that it finds in place, and drops a copy of it.
        create_private_dir(&data_dir.blobs())?;
        for (digest, path) in self.unknown_blobs(programs)? {
            let _ = fs::hard_link(path, data_dir.blobs().join(digest.hex()));
            if path.metadata()?.len() >= LARGE_BLOB {
                // If this fails, the archive brings it.
                let _ = ctr::add_blob(programs, digest, File::open(path)?);
            }
        }
        let entry = |name| json!({"mediaType": media_type, "digest": digest, "size": text.len(), "annotations": {IMAGE_NAME: name}});
        let entries = Vec::from_iter(self.names.iter().map(entry));
        let index = json!({"schemaVersion": 2, "manifests": entries}).to_string();
        let import = |blobs: &Blobs| {
            let (reader, writer) = io::pipe()?;
            std::thread::scope(|scope| {
                // If this fails the archive ends early, which `ctr` then reports.
                scope.spawn(|| Self::write_archive(writer, blobs, &index));
                ctr::import_plain(programs, reader.into(), platform).map(drop)
            })
        };
        let sent = self.unknown_blobs(programs)?;
        let outcome = import(&sent);
        // containerd may have collected a blob before the image came to hold it.
        let mut unknown = self.unknown_blobs(programs)?;
        if unknown.keys().all(|digest| sent.contains_key(digest)) {
            return outcome;
        }
        unknown.extend(sent);
        import(&unknown)
    }

    fn unknown_blobs(&self, programs: &Programs) -> anyhow::Result<Blobs<'_>> {
        let known = ctr::blobs(programs)?;
        let unknown = self.blobs.iter().filter(|(it, _)| !known.contains(it));
        Ok(unknown.map(|(digest, path)| (*digest, path)).collect())
    }

    fn write_archive(out: impl Write, blobs: &Blobs, index: &str) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        let layout = br#"{"imageLayoutVersion":"1.0.0"}"#;
        append_file(&mut archive, "oci-layout", layout)?;
        archive.sparse(false);
        for (digest, path) in blobs {
            let name = format!("blobs/sha256/{}", digest.hex());
            archive.append_file(name, &mut File::open(path)?)?;
        }
        append_file(&mut archive, "index.json", index.as_bytes())?;
        archive.finish()
    }
}
