//! Packs folders of programs for a bundle.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::blob::Blob;
use super::format;
use crate::disk::checksum_of;
use crate::oci::{Descriptor, Platform};
use crate::programs::Tool;
use crate::{host, panics};

/// Higher levels take three times as long, for a tenth less.
const LEVEL: Compression = Compression::new(2);

pub fn pack(folders: &[PathBuf]) -> anyhow::Result<Vec<Blob>> {
    let mut blobs = Vec::new();
    for folder in folders {
        let packed = pack_folder(folder);
        blobs.extend(packed.with_context(|| format!("cannot bundle {}", folder.display()))?);
    }
    // Folders for two minor versions may hold the same Helm.
    let mut seen = BTreeSet::new();
    blobs.retain(|blob| seen.insert(blob.descriptor.annotations.clone()));
    Ok(blobs)
}

fn pack_folder(folder: &Path) -> anyhow::Result<Vec<Blob>> {
    let (mut tools, mut others) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        match Tool::named(&name) {
            Some(tool) => tools.push(tool),
            None if name.starts_with('.') => {}
            None => others.push(name),
        }
    }
    ensure!(
        !tools.is_empty(),
        "it holds no program that trueup runs; their names are {}",
        Vec::from_iter(Tool::all().map(Tool::name)).join(", ")
    );
    if !others.is_empty() {
        others.sort();
        let (folder, others) = (folder.display(), others.join(", "));
        tracing::warn!("{folder}: left out, since trueup runs no such program: {others}");
    }
    tools.sort_by_key(|tool| tool.name());
    std::thread::scope(|scope| {
        let start = |tool: Tool| {
            scope.spawn(move || pack_one(tool, &folder.join(tool.name())).context(tool.name()))
        };
        let threads: Vec<_> = tools.into_iter().map(start).collect();
        let threads = threads.into_iter();
        threads
            .map(|thread| thread.join().unwrap_or_else(|_| panics::pass_on()))
            .collect()
    })
}

fn pack_one(tool: Tool, path: &Path) -> anyhow::Result<Blob> {
    let mut file = File::open(path)?;
    let architecture = architecture_of(&file)?;
    let digest = checksum_of(&file)?;
    file.rewind()?;
    let mut packed = GzEncoder::new(tempfile::tempfile()?, LEVEL);
    let size = io::copy(&mut file, &mut packed)?;

    let mut blob = Blob::new(format::PROGRAM, packed.finish()?)?;
    let runs_here = architecture.is_none_or(|it| it == host::go_arch());
    let version = runs_here.then(|| tool.glimpse_version(path)).flatten();
    let annotations = [
        (Descriptor::TITLE, Some(tool.name().to_owned())),
        (format::PROGRAM_DIGEST, Some(digest.to_string())),
        (format::PROGRAM_SIZE, Some(size.to_string())),
        (format::PROGRAM_VERSION, version.map(|it| it.to_string())),
    ];
    let known = |(key, value): (&str, Option<String>)| Some((key.into(), value?));
    blob.descriptor.annotations = annotations.into_iter().filter_map(known).collect();
    blob.descriptor.platform = architecture.map(|architecture| Platform {
        architecture: architecture.into(),
        ..Platform::of_this_machine()
    });
    Ok(blob)
}

/// As Go names it. `None` for a script.
fn architecture_of(program: &File) -> anyhow::Result<Option<&'static str>> {
    let mut start = [0; 20];
    program.read_at(&mut start, 0)?;
    if start.starts_with(b"#!") {
        return Ok(None);
    }
    ensure!(
        start.starts_with(b"\x7fELF"),
        "it is no program for Linux; unpack it, or download the one for Linux"
    );
    Ok(Some(match u16::from_le_bytes([start[18], start[19]]) {
        3 => "386",
        21 => "ppc64le",
        40 => "arm",
        62 => "amd64",
        183 => "arm64",
        243 => "riscv64",
        258 => "loong64",
        _ => "unknown",
    }))
}
