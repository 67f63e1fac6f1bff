//! etcd's data directory. It is only ever replaced whole, by one that has been seen to work, and the
//! old one is kept.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{MEMBER, PEER_URL, start, upkeep};
use crate::config::Config;
use crate::control_plane::blocking;
use crate::control_plane::layout::{Layout, aside};
use crate::disk::create_private_dir;
use crate::programs::{self, Found, Search, Tool, Version};

pub const DATABASE: &str = "member/snap/db";
pub const LOG: &str = "member/wal";

/// Begins as a bbolt file does.
pub fn is_database(path: &Path) -> bool {
    const MAGIC: u32 = 0xED0C_DAED;
    let mut head = [0; 20];
    File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head[16..] == MAGIC.to_ne_bytes()
}

pub fn log_files(data: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(data.join(LOG)).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "wal"))
        .collect()
}

/// The program that makes a data directory out of a database file.
pub async fn restorer(config: &Config, etcd: &Found) -> anyhow::Result<PathBuf> {
    let (search, etcd) = (Search::of(config), etcd.clone());
    blocking(move || {
        let name = if etcd.version < Version(3, 6, 0) { "etcdctl" } else { "etcdutl" };
        let beside = Some(etcd.path.with_file_name(name)).filter(|path| path.is_file());
        match beside.or_else(|| search.candidates(name).next()) {
            Some(found) => Ok(found),
            None if name == Tool::Etcdctl.name() => search.any(Tool::Etcdctl),
            None => anyhow::bail!("{name} was not found; put it beside {}", etcd.path.display()),
        }
    })
    .await
}

/// A data directory in the making, removed when dropped.
pub struct Candidate {
    layout: Layout,
    pub path: PathBuf,
}

impl Candidate {
    pub fn new(layout: &Layout) -> Self {
        let path = layout.root.join(".etcd.candidate");
        let _ = fs::remove_dir_all(&path);
        Self { layout: layout.clone(), path }
    }

    /// Call it first: the restorer wants to create the directory.
    pub async fn load(&self, restorer: &Path, database: &Path) -> anyhow::Result<()> {
        let mut restore = programs::command(restorer);
        restore
            .env("ETCDCTL_API", "3")
            .args(["snapshot", "restore"])
            .arg(database)
            .arg("--data-dir")
            .arg(&self.path);
        restore.args(["--name", MEMBER, "--initial-advertise-peer-urls", PEER_URL, "--initial-cluster"]);
        restore.arg(format!("{MEMBER}={PEER_URL}"));
        // A snapshot ends in a checksum, and a live database does not.
        if database.ends_with(DATABASE) {
            restore.arg("--skip-hash-check");
        }
        blocking(move || programs::output(&mut restore).map(drop)).await
    }

    /// Runs etcd on it, and has that read all of it.
    pub async fn prove(&self, config: &Config, etcd: &Found) -> anyhow::Result<()> {
        create_private_dir(&self.path)?;
        // In a folder of its own, where no apiserver finds it.
        let (mut child, client) = start(config, etcd, &self.path, &self.layout.run().join("trial")).await?;
        let read = child.alongside(upkeep::defragment(&client)).await;
        child.stop().await;
        read?
    }

    /// Puts it in place in one step, and says where the old directory is now.
    pub fn adopt(self, why: &str) -> anyhow::Result<Option<PathBuf>> {
        let (data, root) = (self.layout.data(), &self.layout.root);
        let kept = data.exists().then(|| aside(&data, why));
        let swap = || {
            hand_over(&self.path, &root.metadata()?)?;
            match &kept {
                None => fs::rename(&self.path, &data)?,
                Some(kept) => {
                    fs::rename(&self.path, kept)?;
                    // Not every file system can exchange.
                    if renameat_with(CWD, kept, CWD, &data, RenameFlags::EXCHANGE).is_err() {
                        fs::rename(kept, &self.path)?;
                        fs::rename(&data, kept)?;
                        fs::rename(&self.path, &data)?;
                    }
                }
            }
            File::open(root)?.sync_all()
        };
        swap().with_context(|| format!("cannot replace {}", data.display()))?;
        Ok(kept)
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        let _ = fs::remove_dir_all(self.layout.run().join("trial"));
    }
}

/// Makes a tree durable, and gives it to the owner of the state directory, who need not be the root that
/// made it.
fn hand_over(path: &Path, state_dir: &fs::Metadata) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.uid() != state_dir.uid() && rustix::process::geteuid().is_root() {
        lchown(path, Some(state_dir.uid()), Some(state_dir.gid()))?;
    }
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), state_dir))?;
    }
    if found.is_dir() || found.is_file() { File::open(path)?.sync_all() } else { Ok(()) }
}
