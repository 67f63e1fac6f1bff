//! Writes a bundle.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::blob::Blob;
use super::format::{self, blob_path};
use super::selection::{refuse_private_key, select};
use super::{program_blobs, signature};
use crate::disk::commit_draft;
use crate::oci::{Descriptor, Manifest};
use crate::sources::remote::tree::Tree;
use crate::sources::remote::unpack::{decompressed, unpack};

pub struct Recipe<'a> {
    pub directory: &'a Path,
    pub images: &'a [PathBuf],
    /// Folders of programs.
    pub programs: &'a [PathBuf],
    pub serial: u64,
    /// The only source that may take it.
    pub source: Option<&'a str>,
    pub sign_key: &'a Path,
}

/// The file appears whole or not at all.
pub fn create(recipe: &Recipe, path: &Path) -> anyhow::Result<()> {
    let files = pack_files(recipe.directory, path)
        .with_context(|| format!("cannot bundle {}", recipe.directory.display()))?;
    let mut blobs = vec![Blob::new(format::FILES, files)?];
    for image in recipe.images {
        blobs
            .push(image_blob(image).with_context(|| format!("cannot bundle {}", image.display()))?);
    }
    blobs.extend(program_blobs::pack(recipe.programs)?);
    let config = Blob::of_bytes("application/vnd.oci.empty.v1+json", b"{}")?;
    let manifest = Manifest {
        schema_version: 2,
        media_type: Manifest::IMAGE.into(),
        config: Some(config.descriptor.clone()),
        layers: blobs.iter().map(|blob| blob.descriptor.clone()).collect(),
        ..Manifest::default()
    };
    let manifest = Blob::of_bytes(Manifest::IMAGE, &serde_json::to_vec(&manifest)?)?;
    let index = serde_json::to_vec(&index(recipe, &manifest))?;
    let signature = signature::sign(&index, recipe.sign_key)?;
    blobs.splice(..0, [manifest, config]);

    let draft = path.with_added_extension("draft");
    let written =
        write(&draft, &index, &signature, blobs).and_then(|()| commit_draft(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn index(recipe: &Recipe, manifest: &Blob) -> Manifest {
    let mut annotations = BTreeMap::from([
        (format::FORMAT.into(), format::VERSION.into()),
        (format::SERIAL.into(), recipe.serial.to_string()),
    ]);
    if let Some(source) = recipe.source {
        annotations.insert(format::SOURCE.into(), source.into());
    }
    Manifest {
        schema_version: 2,
        media_type: Manifest::INDEX.into(),
        manifests: vec![manifest.descriptor.clone()],
        annotations,
        ..Manifest::default()
    }
}

fn write(path: &Path, index: &[u8], signature: &[u8], blobs: Vec<Blob>) -> io::Result<()> {
    let mut archive = Builder::new(File::create(path)?);
    for (name, bytes) in [
        ("oci-layout", &br#"{"imageLayoutVersion":"1.0.0"}"#[..]),
        (format::INDEX, index),
        (format::SIGNATURE, signature),
    ] {
        append_file(&mut archive, name, bytes.len() as u64, bytes)?;
    }
    for Blob {
        descriptor,
        mut content,
    } in blobs
    {
        content.rewind()?;
        append_file(
            &mut archive,
            blob_path(descriptor.digest),
            descriptor.size,
            content,
        )?;
    }
    archive.finish()
}

/// What a node could not import is better found here than in a shop.
fn image_blob(path: &Path) -> anyhow::Result<Blob> {
    let file = File::open(path)?;
    ensure!(
        lists_images(&file)?,
        "it is no image archive; write one with `docker save` or `skopeo copy`"
    );
    let mut blob = Blob::new(format::IMAGE, file)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    blob.descriptor
        .annotations
        .insert(Descriptor::TITLE.into(), name.into());
    Ok(blob)
}

fn lists_images(archive: &File) -> io::Result<bool> {
    let is_list = |entry: tar::Entry<_>| {
        let name = entry.path().unwrap_or_default();
        name.ends_with("index.json") || name.ends_with("manifest.json")
    };
    let mut archive = tar::Archive::new(decompressed(BufReader::new(archive))?);
    Ok(archive.entries()?.map_while(Result::ok).any(is_list))
}

/// Packs a folder with no times or owners, so that the same files give the same bundle. `output` is left out, in case
/// it lies there.
fn pack_files(directory: &Path, output: &Path) -> anyhow::Result<File> {
    let packed = GzEncoder::new(tempfile::tempfile()?, Compression::default());
    let mut archive = Builder::new(packed);
    let (top, output) = (directory.canonicalize()?, output.canonicalize().ok());
    for name in select(&top)? {
        let path = top.join(&name);
        if Some(&path) != output.as_ref() {
            add(&mut archive, &path, &name)?;
        }
    }
    let mut file = archive.into_inner()?.finish()?;
    file.rewind()?;
    let mut tree = Tree::default();
    unpack(BufReader::new(&file), &mut tree)?;
    tree.finish()?;
    Ok(file)
}

fn add(archive: &mut Builder<impl Write>, path: &Path, name: &Path) -> anyhow::Result<()> {
    let metadata = path.symlink_metadata()?;
    if metadata.is_dir() {
        archive.append_data(&mut header(EntryType::Directory, 0), name, io::empty())?;
    } else if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        archive.append_link(&mut header(EntryType::Symlink, 0), name, target)?;
    } else if metadata.is_file() {
        let file = File::open(path).with_context(|| name.display().to_string())?;
        refuse_private_key(path, name)?;
        append_file(archive, name, metadata.len(), file)?;
    } else {
        bail!("{} is no file, folder or link", name.display());
    }
    Ok(())
}

pub(super) fn append_file(
    archive: &mut Builder<impl Write>,
    name: impl AsRef<Path>,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    archive.append_data(
        &mut header(EntryType::Regular, size),
        name,
        content.take(size),
    )
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header
}
