//! A backup is a `.tar.gz` of the control plane's keys and a snapshot of the embedded etcd.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::etcd::{self, CandidateDir, EtcdClient, snapshots};
use crate::config::{Config, NodeName};
use crate::disk::{
    Format, Layout, LockError, ReadError, StateLock, children, commit_draft, create_private_file,
    numbered_aside,
};
use crate::pki::{Keys, Serial};
use crate::programs::{ServerPrograms, Tool, Versions, WRITERS};
use crate::status::Timestamp;

const FORMAT: Format = Format {
    name: "backup",
    version: 1,
};
/// The start of the name of a folder in which a backup is packed or unpacked.
const PARTS: &str = ".trueup-parts";
const MANIFEST: &str = "manifest";
const SNAPSHOT: &str = "etcd.snapshot";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupManifest {
    pub time: Timestamp,
    /// False with an etcd cluster of the user's own, which leaves only the keys to save.
    pub has_data: bool,
    versions: Versions,
    /// Of trueup's own node, if it has one. Backups of release 0.1.0 have it only in their data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// So that ended credentials stay ended on a spare, whatever its config says.
    #[serde(default)]
    credentials_serial: u64,
}

pub struct Restored {
    pub manifest: BackupManifest,
    /// Where the data that was there before is now.
    pub kept: Option<PathBuf>,
}

/// Works with the daemon running or stopped. `file` appears whole or not at all.
pub async fn save(config: &Config, file: &Path) -> anyhow::Result<BackupManifest> {
    let (manifest, keys) = describe(config)?;
    let file = std::path::absolute(file)?;
    let cannot_write = || format!("cannot write {}", file.display());
    let parts = private_scratch(file.parent().unwrap_or(&file)).with_context(cannot_write)?;
    let names = write_parts(config, &manifest, &keys, parts.path()).await?;
    let draft = parts.path().join("draft");
    create_private_file(&draft)
        .and_then(|draft| pack(parts.path(), &names, draft, Compression::fast()))
        .and_then(|()| commit_draft(&draft, &file))
        .with_context(cannot_write)?;
    Ok(manifest)
}

/// As [`save`], into a file that is open.
pub async fn save_into(
    config: &Config,
    archive: File,
    level: Compression,
) -> anyhow::Result<BackupManifest> {
    let (manifest, keys) = describe(config)?;
    let (_turn, parts) = scratch_in_state_dir(&config.state_dir)?;
    let names = write_parts(config, &manifest, &keys, parts.path()).await?;
    pack(parts.path(), &names, archive, level).context("cannot write the archive")?;
    Ok(manifest)
}

fn describe(config: &Config) -> anyhow::Result<(BackupManifest, Keys)> {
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
    let manifest = BackupManifest {
        time: Timestamp::now(),
        has_data,
        versions,
        credentials_serial: Serial::read(&layout)?.0,
        node_name: NodeName::stored(config).map(|name| name.as_str().into()),
    };
    Ok((manifest, keys))
}

/// Gives their names.
async fn write_parts(
    config: &Config,
    manifest: &BackupManifest,
    keys: &Keys,
    parts: &Path,
) -> anyhow::Result<Vec<&'static str>> {
    FORMAT.write_json(&parts.join(MANIFEST), manifest)?;
    Keys::FORMAT.write_json(&parts.join(Layout::KEYS), keys)?;
    let mut names = vec![MANIFEST, Layout::KEYS];
    if manifest.has_data {
        snapshot(config, &embedded(config)?, &parts.join(SNAPSHOT)).await?;
        names.push(SNAPSHOT);
    }
    Ok(names)
}

fn pack(parts: &Path, names: &[&str], file: File, level: Compression) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(file, level));
    for name in names {
        archive.append_path_with_name(parts.join(name), name)?;
    }
    archive.into_inner()?.finish().map(drop)
}

async fn snapshot(config: &Config, layout: &Layout, to: &Path) -> anyhow::Result<()> {
    let _lock = match StateLock::acquire(layout.root()) {
        Err(LockError::Held { .. }) => {
            return EtcdClient::new(layout.run())
                .snapshot(to)
                .await
                .context("the daemon's etcd gave no snapshot; see `trueup status`");
        }
        lock => lock?,
    };
    let program = ServerPrograms::open(layout)?.find(config, Tool::Etcd)?;
    let taken = etcd::snapshot_of_stopped(config, layout, &program, to).await;
    CandidateDir::clear(layout).await;
    taken
}

/// Needs the daemon stopped. Nothing changes unless the backup is whole and etcd runs on it.
pub async fn restore(config: &Config, archive: File, name: &str) -> anyhow::Result<Restored> {
    let layout = embedded(config)?;
    let _lock = match StateLock::acquire(layout.root()) {
        Err(LockError::Held { .. }) => {
            bail!("the daemon is running; stop it, restore, and start it again")
        }
        lock => lock?,
    };
    let (_turn, parts) = scratch_in_state_dir(layout.root())?;
    let (mut manifest, keys) =
        unpack(archive, parts.path()).with_context(|| format!("{name} is not a usable backup"))?;
    manifest.has_data &= config.control_plane.etcd.servers.is_empty();
    let mut kept = None;
    // With keys alone, this is one more node of a cluster, and no stand-in for the one that made the backup.
    manifest.node_name.take_if(|_| !manifest.has_data);
    if manifest.has_data {
        let replaced =
            replace_data(config, &mut manifest, &keys, &parts.path().join(SNAPSHOT)).await;
        CandidateDir::clear(&layout).await;
        kept = replaced?;
    } else {
        let is_other = Keys::read(&layout)?.is_none_or(|present| present != keys);
        ensure!(
            !(is_other && layout.has_etcd_data()),
            "only keys would be restored, and they cannot read the data in {}; move that away first",
            layout.etcd_data().display()
        );
    }
    Serial(manifest.credentials_serial).raise(&layout)?;
    keys.keep_at(&layout.pki(Layout::KEYS))?;
    keys.keep_at(&layout.etcd_data().join(Layout::KEYS))?;
    Ok(Restored { manifest, kept })
}

/// Says where the old data is now, if there was any. Fills in the node's name if the manifest lacks it.
async fn replace_data(
    config: &Config,
    manifest: &mut BackupManifest,
    keys: &Keys,
    snapshot: &Path,
) -> anyhow::Result<Option<PathBuf>> {
    let layout = Layout::new(&config.state_dir);
    etcd::way_back::finish_going_back(&layout)?;
    let servers = ServerPrograms::open(&layout)?.for_data_of(manifest.versions.clone());
    servers.find(config, Tool::Apiserver)?;
    let program = servers.find(config, Tool::Etcd)?;
    let candidate = CandidateDir::new(&layout).await;
    candidate.load(config, &program, snapshot).await?;
    candidate
        .prove(config, &program)
        .await
        .context("etcd does not start on the backup")?;
    keys.keep_at(&candidate.path().join(Layout::KEYS))?;
    WRITERS.write_json(&candidate.path().join(Layout::VERSIONS), &manifest.versions)?;
    if manifest.node_name.is_none() {
        let server = candidate.start(config, &program).await?;
        let found = own_node_in(&server.client).await;
        server.child.stop().await;
        manifest.node_name = found?;
    }
    if let Some(name) = manifest.node_name.as_deref().and_then(NodeName::new) {
        name.note_in(layout.root())
            .context("cannot note the node's name")?;
    }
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

/// The Node that reported last, if the cluster has the role of trueup's own node, which takes no others beside it.
async fn own_node_in(etcd: &EtcdClient) -> anyhow::Result<Option<String>> {
    let role = etcd
        .last_written("/registry/clusterroles/trueup:node")
        .await?;
    let node = etcd.last_written("/registry/minions/").await?;
    Ok(role.and(node))
}

fn unpack(mut file: File, into: &Path) -> anyhow::Result<(BackupManifest, Keys)> {
    let mut magic = [0; 2];
    let read = file.read_exact(&mut magic);
    ensure!(
        read.is_ok() && magic == [0x1f, 0x8b],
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
            let mut part = create_private_file(&into.join(name))?;
            io::copy(&mut entry, &mut part)?;
        }
    }
    // gzip's checksum comes after the last entry, and is checked only if it is read.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    let manifest = match FORMAT.read_json(&into.join(MANIFEST)) {
        Err(ReadError::Newer { .. }) => {
            bail!("a newer trueup made it; restore it with that release")
        }
        read => read?.context("it was not made by `trueup backup`")?,
    };
    let keys = Keys::FORMAT.read_json(&into.join(Layout::KEYS))?;
    Ok((manifest, keys.context("it holds no keys")?))
}

fn embedded(config: &Config) -> anyhow::Result<Layout> {
    ensure!(
        config.embedded(),
        "trueup is attached to another cluster; use that cluster's own backup tools"
    );
    Ok(Layout::new(&config.state_dir))
}

/// It comes with a lock on itself, so that whoever is next can tell it from what a power cut has left.
fn scratch_in_state_dir(state_dir: &Path) -> io::Result<(File, tempfile::TempDir)> {
    for folder in children(state_dir) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(PARTS) && File::open(&folder).is_ok_and(|it| it.try_lock().is_ok()) {
            std::fs::remove_dir_all(&folder)?;
        }
    }
    let scratch = private_scratch(state_dir)?;
    let lock = File::open(scratch.path())?;
    lock.lock()?;
    Ok((lock, scratch))
}

fn private_scratch(folder: &Path) -> io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix(PARTS)
        .permissions(private)
        .tempdir_in(folder)
}
