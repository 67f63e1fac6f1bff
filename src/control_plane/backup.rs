//! A backup is a `.tar.gz` of the control plane's keys and a snapshot of the embedded etcd.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::etcd::candidate::Candidate;
use super::etcd::{self, Client, snapshots};
use super::pki::{KEYS_FORMAT, Keys};
use super::servers::{Servers, Versions, WRITERS};
use crate::config::Config;
use crate::disk::{Format, Layout, LockError, ReadError, StateLock, numbered_aside};
use crate::programs::Tool;
use crate::status::Timestamp;

const FORMAT: Format = Format {
    name: "backup",
    version: 1,
};
const MANIFEST: &str = "manifest";
const SNAPSHOT: &str = "etcd.snapshot";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub time: Timestamp,
    /// False with an etcd cluster of the user's own, which leaves only the keys to save.
    pub has_data: bool,
    versions: Versions,
}

pub struct Restored {
    pub manifest: Manifest,
    /// Where the data that was there before is now.
    pub kept: Option<PathBuf>,
}

/// Works with the daemon running or stopped. `file` appears whole or not at all.
pub async fn save(config: &Config, file: &Path) -> anyhow::Result<Manifest> {
    let layout = embedded(config)?;
    let has_data = config.control_plane.etcd.servers.is_empty();
    let keys = Keys::read(&layout)?.filter(|_| layout.has_etcd_data() || !has_data);
    let keys = keys.with_context(|| {
        format!(
            "{} holds no control plane to back up",
            layout.root().display()
        )
    })?;
    let versions = WRITERS
        .read_json(&layout.etcd_data().join(Layout::VERSIONS))
        .ok()
        .flatten()
        .unwrap_or_default();
    let manifest = Manifest {
        time: Timestamp::now(),
        has_data,
        versions,
    };

    let file = std::path::absolute(file)?;
    let (folder, cannot_write) = (file.parent().unwrap_or(&file), || {
        format!("cannot write {}", file.display())
    });
    let parts = private_scratch(folder).with_context(cannot_write)?;
    FORMAT.write_json(&parts.path().join(MANIFEST), &manifest)?;
    KEYS_FORMAT.write_json(&parts.path().join(Layout::KEYS), &keys)?;
    if has_data {
        snapshot(config, &layout, &parts.path().join(SNAPSHOT)).await?;
    }
    let pack = || -> io::Result<()> {
        let draft = tempfile::NamedTempFile::new_in(parts.path())?;
        let mut archive = tar::Builder::new(GzEncoder::new(draft, Compression::fast()));
        for name in [MANIFEST, Layout::KEYS]
            .into_iter()
            .chain(has_data.then_some(SNAPSHOT))
        {
            archive.append_path_with_name(parts.path().join(name), name)?;
        }
        let draft = archive.into_inner()?.finish()?;
        draft.as_file().sync_all()?;
        draft.persist(&file)?;
        File::open(folder)?.sync_all()
    };
    pack().with_context(cannot_write)?;
    Ok(manifest)
}

async fn snapshot(config: &Config, layout: &Layout, to: &Path) -> anyhow::Result<()> {
    let _lock = match StateLock::acquire(layout.root()) {
        Err(LockError::Held { .. }) => {
            let running = Client {
                folder: layout.run(),
            };
            return running
                .snapshot(to)
                .await
                .context("the daemon's etcd gave no snapshot; see `trueup status`");
        }
        lock => lock?,
    };
    let program = Servers::open(layout)?.find(config, Tool::Etcd)?;
    let taken = etcd::snapshot_of_stopped(config, layout, &program, to).await;
    Candidate::clear(layout).await;
    taken
}

/// Needs the daemon stopped. Nothing changes unless the backup is whole and etcd runs on it.
pub async fn restore(config: &Config, file: &Path) -> anyhow::Result<Restored> {
    let layout = embedded(config)?;
    let archive = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let _lock = match StateLock::acquire(layout.root()) {
        Err(LockError::Held { .. }) => {
            bail!("the daemon is running; stop it, restore, and start it again")
        }
        lock => lock?,
    };
    let parts = private_scratch(layout.root())?;
    let (mut manifest, keys) = unpack(archive, parts.path())
        .with_context(|| format!("{} is not a usable backup", file.display()))?;
    manifest.has_data &= config.control_plane.etcd.servers.is_empty();
    let mut kept = None;
    if manifest.has_data {
        let replaced = replace_data(config, &manifest, &keys, &parts.path().join(SNAPSHOT)).await;
        Candidate::clear(&layout).await;
        kept = replaced?;
    } else {
        let is_other = Keys::read(&layout)?.is_none_or(|present| present != keys);
        ensure!(
            !(is_other && layout.has_etcd_data()),
            "only keys would be restored, and they cannot read the data in {}; move that away first",
            layout.etcd_data().display()
        );
    }
    [
        layout.pki(Layout::KEYS),
        layout.etcd_data().join(Layout::KEYS),
    ]
    .iter()
    .try_for_each(|copy| keys.keep_at(copy))?;
    Ok(Restored { manifest, kept })
}

/// Says where the old data is now, if there was any.
async fn replace_data(
    config: &Config,
    manifest: &Manifest,
    keys: &Keys,
    snapshot: &Path,
) -> anyhow::Result<Option<PathBuf>> {
    let layout = Layout::new(&config.state_dir);
    let servers = Servers::open(&layout)?.for_data_of(manifest.versions.clone());
    servers.find(config, Tool::Apiserver)?;
    let program = servers.find(config, Tool::Etcd)?;
    let candidate = Candidate::new(&layout).await;
    candidate.load(config, &program, snapshot).await?;
    candidate
        .prove(config, &program)
        .await
        .context("etcd does not start on the backup")?;
    keys.keep_at(&candidate.path().join(Layout::KEYS))?;
    WRITERS.write_json(&candidate.path().join(Layout::VERSIONS), &manifest.versions)?;
    snapshots::retire(&layout)?;
    let kept = numbered_aside(&layout.etcd_data(), "before-restore");
    candidate.adopt(&kept)?;
    if let Err(error) = snapshots::install(&layout, snapshot, manifest.time) {
        tracing::warn!(
            "cannot keep the backup as {}: {error}",
            layout.snapshot().display()
        );
    }
    Ok(kept.exists().then_some(kept))
}

fn unpack(mut file: File, into: &Path) -> anyhow::Result<(Manifest, Keys)> {
    let mut magic = [0; 2];
    ensure!(
        file.read_exact(&mut magic).is_ok() && magic == [0x1f, 0x8b],
        "it was not made by `trueup backup`"
    );
    file.rewind()?;
    let mut archive = tar::Archive::new(GzDecoder::new(file));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if let Some(name) = [MANIFEST, Layout::KEYS, SNAPSHOT]
            .into_iter()
            .find(|name| *entry.path_bytes() == *name.as_bytes())
        {
            let mut part = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(into.join(name))?;
            io::copy(&mut entry, &mut part)?;
        }
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    let manifest = match FORMAT.read_json(&into.join(MANIFEST)) {
        Err(ReadError::Newer { .. }) => {
            bail!("a newer trueup made it; restore it with that release")
        }
        read => read?.context("it was not made by `trueup backup`")?,
    };
    Ok((
        manifest,
        KEYS_FORMAT
            .read_json(&into.join(Layout::KEYS))?
            .context("it holds no keys")?,
    ))
}

fn embedded(config: &Config) -> anyhow::Result<Layout> {
    ensure!(
        config.embedded(),
        "trueup is attached to another cluster; use that cluster's own backup tools"
    );
    Ok(Layout::new(&config.state_dir))
}

fn private_scratch(folder: &Path) -> io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix(".trueup-backup")
        .permissions(private)
        .tempdir_in(folder)
}
